# EKS Auto Mode. Its code is closed, so this follows AWS's documentation, and treats selectors as the open provider
# does. The class lists no images, so a new AMI is found only if AWS reports it.
group: eks.amazonaws.com
kind: NodeClass
ignore:
  - capacityReservationSelectorTerms
  - podSecurityGroupSelectorTerms
  - podSubnetSelectorTerms
  - securityGroupSelectorTerms
  - subnetSelectorTerms
defaults:
  ephemeralStorage.iops: 3000
  ephemeralStorage.size: 80Gi
  ephemeralStorage.throughput: 125
  networkPolicy: DefaultAllow
  networkPolicyEventLogs: Disabled
  snatPolicy: Random
sets: [advancedNetworking.noProxy, certificateBundles]
quantities: [ephemeralStorage.size]
# A proxy's URL may hold a password.
sensitive: [advancedNetworking.httpsProxy, "certificateBundles[*].data"]
harmless:
  - capacityReservationSelectorTerms[*].id
  - capacityReservationSelectorTerms[*].owner
  - certificateBundles[*].name
  - ephemeralStorage.kmsKeyID
  - instanceProfile
  - networkPolicy
  - networkPolicyEventLogs
  - podSecurityGroupSelectorTerms[*].id
  - podSubnetSelectorTerms[*].id
  - role
  - securityGroupSelectorTerms[*].id
  - securityGroupSelectorTerms[*].name
  - snatPolicy
  - subnetSelectorTerms[*].id
# We do not know what it leaves out, so any edit may explain a change of it.
providerHash:
  annotation: eks.amazonaws.com/nodeclass-hash
  versionAnnotation: eks.amazonaws.com/nodeclass-hash-version
