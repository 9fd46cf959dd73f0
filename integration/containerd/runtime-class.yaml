# Lets a pod choose aio-runtime with "runtimeClassName: aio-runtime".
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: aio-runtime
handler: aio-runtime
