# For a GPU, use the image tada:cuda and add `nvidia.com/gpu: 1` to the limits.
apiVersion: batch/v1
kind: Job
metadata:
  name: tada-site
spec:
  backoffLimit: 6
  template:
    metadata:
      labels: {app.kubernetes.io/name: tada-site}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch  # The default would make the keys group-readable.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: site
          image: tada:cpu
          command: [tada-client, --site, site/config.yaml]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/tada}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: tada-site}}
        - {name: tmp, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: tada-data, readOnly: true}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tada-site
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tada-site}
  policyTypes: [Ingress, Egress]
  egress:
    # Replace these with the address and port of your coordinator, or of your proxy.
    - to: [{ipBlock: {cidr: 203.0.113.10/32}}]
      ports: [{port: 8443}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
