# A folder of the node, for the shipped claim.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: volume
spec:
  accessModes: [ReadWriteOnce]
  capacity: { storage: 20Gi }
  local: { path: /var/lib/volume }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{ key: kubernetes.io/hostname, operator: Exists }]
