apiVersion: v2
name: botferry
description: Botferry's publishers and runners, on your RabbitMQ, MongoDB and S3
type: application
version: 0.1.0
appVersion: 0.1.0
