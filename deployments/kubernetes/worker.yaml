# A worker makes its sandboxes in the node's containerd, where the kubelet neither
# sees nor counts them. So each worker has a node to itself.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandq-worker
spec:
  # A new pod can start only once the old one has left its node.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  selector:
    matchLabels: {app: sandq-worker}
  template:
    metadata:
      labels: {app: sandq-worker}
    spec:
      nodeSelector: {sandq-worker: "true"}
      tolerations: [{key: sandq-worker, operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: sandq-worker}}}
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # At SIGTERM it finishes its jobs and hibernates its sessions. This must be at least 60 s more than its drain timeout.
      terminationGracePeriodSeconds: 360
      # All sandboxes would share these two quotas. Each job's memory limit bounds its pipes and watches.
      initContainers:
        - name: quotas
          image: sandq-worker
          command: [sh, -c, "cd /proc/sys/fs && echo 0 >pipe-user-pages-soft && echo 2147483647 >epoll/max_user_watches"]
          securityContext: {privileged: true}
      containers:
        - name: worker
          image: sandq-worker
          # No pod may follow this one on its node, so it leaves no session running there.
          args: [--sessions-on-stop=end, --drain-timeout=5m, --metrics-listen=0.0.0.0:7071]
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: sandq, key: redis-password}}}
            - {name: NATS_PASSWORD, valueFrom: {secretKeyRef: {name: sandq, key: nats-password}}}
            - {name: SANDQ_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379"}
            - {name: SANDQ_NATS_URL, value: "nats://sandq:$(NATS_PASSWORD)@nats:4222"}
          ports: [{name: http, containerPort: 7071}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, failureThreshold: 120}
          # Jobs may keep every CPU busy, and a restart loses them.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          # With limits here, it would size its slots and memory from those and not from the node.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext: {privileged: true}
          # It and containerd pass paths to each other, so each is the same on both sides.
          volumeMounts:
            - {name: sockets, mountPath: /run/containerd}
            - {name: snapshots, mountPath: /var/lib/containerd}
            # Where the node mounts /var noexec, containerd must see the tmpfs that the worker mounts here.
            - {name: state, mountPath: /var/lib/sandq, mountPropagation: Bidirectional}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: devices, mountPath: /dev}
      volumes:
        - {name: sockets, hostPath: {path: /run/containerd, type: Directory}}
        - {name: snapshots, hostPath: {path: /var/lib/containerd, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/sandq, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: devices, hostPath: {path: /dev, type: Directory}}
