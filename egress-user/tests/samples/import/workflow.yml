name: CI
on:
  push:
    branches: [main]

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - name: Harden Runner
        uses: step-security/harden-runner@v2 # pinned elsewhere
        with:
          egress-policy: block
          allowed-endpoints: >
            api.github.com:443
            github.com:22
            *.example.com:443
            mirror.example.org:80
            example.net
      - uses: actions/checkout@v4
      - run: make TOKEN=${{ secrets.TOKEN }}
  deploy:
    runs-on: ubuntu-latest
    steps:
      - uses: step-security/harden-runner@v2
        with:
          egress-policy: audit
          allowed-endpoints: deploy.example.com:443 ${{ vars.REGION }}.example.org:443
