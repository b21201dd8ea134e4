# The Cluster API provider, by its code at 2e0fec7. It has no hash and finds no drift. What a machine is made from is in
# its MachineDeployment, which is not read. Raise the version there before a policy acts on `K8sVersionDrift`, or the
# rollout halts at its first node.
group: karpenter.cluster.x-k8s.io
kind: ClusterAPINodeClass
# It says which MachineDeployments may grow, and changes no machine.
ignore: [scalableResourceSelector]
harmless:
  - scalableResourceSelector.matchExpressions[*].key
  - scalableResourceSelector.matchExpressions[*].operator
