apiVersion: nodedrift.dev/v1alpha1
kind: HostNodeClass
metadata:
  name: hosts
spec:
  nodeSelector:
    matchLabels:
      example.com/long-lived: "true"
