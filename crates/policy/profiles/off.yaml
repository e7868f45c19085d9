# Allows everything. The kernel boundary and the log remain.
rules:
  - name: "off"
    match: { command: "*" }
    action: allow
network:
  mode: public
