---
apiVersion: "cilium.io/v2"
kind: CiliumNetworkPolicy
metadata:
  name: "agent"
spec:
  endpointSelector:
    matchLabels:
      app: agent
  egress:
  - toEndpoints:
    - matchLabels:
        "k8s:io.kubernetes.pod.namespace": kube-system
        "k8s:k8s-app": kube-dns
    toPorts:
    - ports:
      - port: "53"
        protocol: ANY
      rules:
        dns:
        - matchPattern: "*"
  - toFQDNs:
    - matchName: "api.example.com"
    - matchPattern: "*.example.org"  # one label
    - matchPattern: "**.example.net"
    toPorts: &https
    - ports:
      - port: "443"
        protocol: TCP
  - toFQDNs:
    - matchName: time.example.com.
---
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: agent-storage
spec:
  endpointSelector:
    matchLabels: {app: agent}
  egress:
  - toCIDRSet:
    - cidr: 10.1.0.0/16
      except: [10.1.9.0/24]
    toPorts:
    - ports:
      - {port: 9000, endPort: 9010, protocol: TCP}
  egressDeny:
  - toCIDR: [203.0.113.9/24]
