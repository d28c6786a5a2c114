apiVersion: 1
datasources:
  - name: Octet
    uid: octet
    type: prometheus
    access: proxy
    # The name that it has under Compose.
    url: http://prometheus:9090
    jsonData:
      # Prometheus's scrape interval, from which Grafana derives $__rate_interval.
      timeInterval: 5s
