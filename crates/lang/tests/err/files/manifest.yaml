name: files
descripton: typo
schema_version: 2
requires:
  iterion: ">= 4.0.0"
attachments:
  a: absent.png
  b: ../main.bot
