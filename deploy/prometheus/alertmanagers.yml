# Nobody is paged until this names your Alertmanager, as in: - targets: ["alertmanager.example:9093"]
- targets: []
