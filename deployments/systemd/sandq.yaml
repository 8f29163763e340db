# Secrets are in dispatcher.env and worker.env, beside this file.
# "sandq-worker --help" and "sandq-dispatcher --help" list all settings.

dispatcher:
  # To serve other machines, use 0.0.0.0:7070, with TLS here or in a proxy.
  listen: 127.0.0.1:7070

worker:
  group: default
  # How long running jobs may delay a restart. Idle sessions and background jobs do not delay it.
  drain_timeout: 5m
  metrics_listen: 127.0.0.1:7071

# Templates and tenants go here too: see docs/templates.md.
