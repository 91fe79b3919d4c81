services:
  agent:
    image: my-agent
    runtime: egress
    ports: ["8080:8080"]
  db:
    image: my-database
