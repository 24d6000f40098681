# What batch.yaml and cameras.yaml need: a namespace closed to the rest of the cluster, and a Redis that outlives them.
apiVersion: v1
kind: Namespace
metadata:
  name: lookonce
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: lookonce, namespace: lookonce}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
    - from: # the operator asks Ray how the job is doing
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from: # /metrics has no password
        - namespaceSelector:
            matchLabels: {lookonce/metrics: allowed}
      ports: [{port: 9464}]
    - from:
        - namespaceSelector:
            matchLabels: {lookonce/events: allowed}
      ports: [{port: 6380}]
---
apiVersion: v1
kind: Service
metadata: {name: redis, namespace: lookonce}
spec:
  selector: {app.kubernetes.io/name: redis}
  ports: [{name: redis, port: 6379, targetPort: redis}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis, namespace: lookonce}
spec:
  serviceName: redis
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: # not a spot node, by each provider's label
              - matchExpressions:
                  - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-preemptible, operator: DoesNotExist}
                  - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                  - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8.8
          # By way of stdin and a hash, the password is on no command line and needs no escaping.
          command:
            - sh
            - -ec
            - |
              : "${REDISCLI_AUTH:?}"
              exec redis-server - <<END
              user default on #$(printf %s "$REDISCLI_AUTH" | sha256sum | cut -c -64) ~* &* +@all
              port 6380
              appendonly yes
              maxmemory 4gb
              maxmemory-policy noeviction
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          ports: [{name: redis, containerPort: 6380}] # 6379 would let subscribers through the policy to Ray's head too
          readinessProbe:
            exec: {command: [redis-cli, -p, "6380", -e, ping]}
          resources:
            requests: {cpu: "1", memory: 8Gi} # twice maxmemory, for the fork that rewrites its log
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 32Gi}
