apiVersion: 1
providers:
  - name: octet
    folder: Octet
    type: file
    options:
      path: /etc/grafana/octet
