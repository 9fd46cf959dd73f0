# Two containers with limits, and a probe of each kind.
apiVersion: v1
kind: Pod
metadata:
  name: pair
spec:
  runtimeClassName: aio-runtime
  automountServiceAccountToken: false
  restartPolicy: Never
  securityContext:
    seccompProfile: { type: RuntimeDefault }
  volumes:
    - { name: shared, emptyDir: {} }
  containers:
    - name: web
      image: all-in-one
      imagePullPolicy: Never
      command: [sh, -c, "trap exit TERM; echo served > /shared/page; httpd -f -p 80 -h /shared & wait"]
      volumeMounts: [{ name: shared, mountPath: /shared }]
      resources:
        limits: { cpu: 500m, memory: 64Mi }
      startupProbe: { tcpSocket: { port: 80 }, periodSeconds: 1, timeoutSeconds: 60, failureThreshold: 600 }
      readinessProbe: { httpGet: { path: /page, port: 80 }, timeoutSeconds: 60 }
    - name: worker
      image: all-in-one
      imagePullPolicy: Never
      command: [sh, -c, "echo waiting; mkfifo /shared/go; cat /shared/go; dd if=/dev/zero of=/dev/null bs=64M count=1"]
      volumeMounts: [{ name: shared, mountPath: /shared }]
      resources:
        limits: { cpu: 250m, memory: 16Mi }
      readinessProbe: { exec: { command: [test, -p, /shared/go] }, timeoutSeconds: 60 }
