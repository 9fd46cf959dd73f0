# Serves aio-mcp from the all-in-one image, for one project on a volume. See docs/kubernetes.md.
#
# There is no default token. The pod waits until you have made the Secret:
#
#   kubectl -n aio-sandbox create secret generic aio-mcp --from-file=token=<(openssl rand -hex 32)
apiVersion: v1
kind: Namespace
metadata:
  name: aio-sandbox
  labels:
    # The baseline level refuses the pod's procMount and appArmorProfile. Run nothing else here.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: aio-mcp
  namespace: aio-sandbox
spec:
  # It holds an overlay's upper layer, so it must be ext4, XFS or Btrfs, and not NFS.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: aio-mcp
  namespace: aio-sandbox
spec:
  selector:
    app.kubernetes.io/name: aio-mcp
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aio-mcp
  namespace: aio-sandbox
spec:
  # One server owns the volume.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: aio-mcp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aio-mcp
    spec:
      runtimeClassName: aio-runtime
      # Kubernetes allows an unmasked /proc only in a user namespace.
      hostUsers: false
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # By default each start would change the mode of every file of the project and the state.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The runtime would make the working directory too, but for root.
        - name: project
          image: all-in-one
          imagePullPolicy: IfNotPresent
          command: [mkdir, -p, /data/project]
          volumeMounts:
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
      containers:
        - name: aio-mcp
          image: all-in-one
          imagePullPolicy: IfNotPresent
          # The console's link would be in the pod's log. Options of the sandbox go after a "--".
          command: [aio-mcp, serve, --http, "0.0.0.0:8080", --no-console]
          workingDir: /data/project
          env:
            - name: AIO_MCP_TOKEN
              valueFrom:
                secretKeyRef: { name: aio-mcp, key: token }
            - { name: AIO_HOME, value: /data/state }
            # Only the path of the sandbox's own home.
            - { name: HOME, value: /home/agent }
          ports:
            - { name: http, containerPort: 8080 }
          volumeMounts:
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            # The kernel gives a sandbox its own /proc only where no part of the container's is covered.
            procMount: Unmasked
            # integration/docker/seccomp.json, on each node. The default filter refuses namespaces and mounts.
            seccompProfile: { type: Localhost, localhostProfile: aio-sandbox.json }
            # The default profile refuses mounts.
            appArmorProfile: { type: Unconfined }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 8Gi }
          # The pod counts as started once it has made a sandbox.
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: aio-mcp }
