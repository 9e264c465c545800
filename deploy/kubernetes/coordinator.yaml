# A Job, because a run ends. A pod that is restarted goes on from the last finished round.
apiVersion: batch/v1
kind: Job
metadata:
  name: tada-coordinator
spec:
  backoffLimit: 6
  template:
    metadata:
      labels: {app.kubernetes.io/name: tada-coordinator}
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
        - name: coordinator
          image: tada:cpu
          command: [tada-server, run, federation, --health, "0.0.0.0:8081"]
          ports:
            - {name: fleet, containerPort: 8443}
          startupProbe:
            grpc: {port: 8081}
            failureThreshold: 30
          readinessProbe:
            grpc: {port: 8081}
          livenessProbe:
            grpc: {port: 8081}
            timeoutSeconds: 10
            failureThreshold: 6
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
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: tada-coordinator}}
        - {name: tmp, emptyDir: {}}
---
# Plain TCP: an ingress that ends TLS would drop the sites' certificates.
apiVersion: v1
kind: Service
metadata:
  name: tada-coordinator
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: tada-coordinator}
  ports:
    - {name: fleet, port: 8443, targetPort: fleet}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tada-coordinator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tada-coordinator}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8443}]
