# Every field. `kubectl explain hostnodeclass.spec` describes them.
apiVersion: nodedrift.dev/v1alpha1
kind: HostNodeClass
metadata:
  name: tuned-hosts
spec:
  nodeSelector:
    matchExpressions:
      - {key: example.com/role, operator: In, values: [database]}
  kubernetesVersion: 1.34.3
  image:
    id: /CommunityGalleries/AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2/images/2204gen2containerd
    version: 202511.07.0
  kubelet:
    cpuManagerPolicy: static
    cpuCfsQuota: false
    cpuCfsQuotaPeriod: 110ms
    imageGcHighThreshold: 70
    imageGcLowThreshold: 50
    topologyManagerPolicy: best-effort
    allowedUnsafeSysctls: ["net.*", "kernel.msg*"]
    failSwapOn: false
    containerLogMaxSizeMB: 20
    containerLogMaxFiles: 3
    podMaxPids: 4096
