# Runs the agent of every InfiniBand port on each node, and answers the kernel's path lookups for all its pods.
# Put an image of your own in the place of the one below: it needs only the ibsa binary. See docs/path-service.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: madrigal-agent
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: madrigal-agent
  # A node has room for one, so the old pod goes first. Meanwhile the kernel asks the SA.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: madrigal-agent
    spec:
      # The kernel asks only in the host's network namespace.
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      # NVIDIA's Network Operator sets this label to "true" while it replaces the driver, which fails if /dev/infiniband is
      # open. The pod leaves the node meanwhile. Where the operator manages the driver, use In and "false" instead: that
      # also waits at a node's first boot, before the label exists.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: network.nvidia.com/operator.mofed.wait, operator: NotIn, values: ["true"]}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: example.invalid/ibsa:latest
          command: [/ibsa]
          args: [agent, --all-ports, --serve-paths]
          securityContext:
            # Only this lets a container open devices that appear after it has started.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            - {name: run, mountPath: /run/madrigal}
            - {name: dev, mountPath: /dev/infiniband}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
      volumes:
        - name: run
          hostPath: {path: /run/madrigal, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev/infiniband, type: DirectoryOrCreate}
        - name: tracing
          hostPath: {path: /sys/kernel/tracing, type: Directory}
