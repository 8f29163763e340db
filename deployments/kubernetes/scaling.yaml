# KEDA keeps as many workers as the dispatchers want. A node autoscaler then adds
# a node for each pod that is pending.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: sandq-worker
spec:
  scaleTargetRef: {name: sandq-worker}
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Kubernetes does not choose an idle worker, so each step down may hibernate the sessions of a busy one.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 60}]
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(sandq_fleet_workers_wanted{group="default"})
        threshold: "1"
        # The series is absent while Redis is down, which must not look like no work.
        ignoreNullValues: "false"
