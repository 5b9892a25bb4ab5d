name: print
version: 1.0
schema_version: 1
requires: { iterion: ">= 3.145.0" }
attachments:
  logo: logo.svg
invocations:
  - kind: schedule
compat:
  ours: 1
