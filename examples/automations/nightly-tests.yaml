description: Run the project's tests every night, on a draft of it.
trigger:
  source: cron
  schedule: "0 3 * * *"
  timezone: UTC
# The folder in which you run `belljar automations add`. To clone instead: `repository: owner/name`.
project: .
command: |
  if grep -qs '^test:' Makefile; then make test
  elif [ -f Cargo.toml ]; then cargo test
  elif [ -f package.json ]; then npm test
  elif [ -f go.mod ]; then go test ./...
  else python3 -m pytest
  fi
budget:
  time: 1h
reply:
  only_failures: true
  # Without a place, the result is only in `belljar automations runs`.
  # to: slack:C0123456789
