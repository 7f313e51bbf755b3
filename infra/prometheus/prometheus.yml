# One target is the whole site. Make its token with: allot tokens add --scope metrics --lasts 365d > allot-token
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: allot
    # scheme: https
    # tls_config: {ca_file: authority.pem}
    authorization: {credentials_file: allot-token}
    static_configs:
      - targets: ["127.0.0.1:8700"]
