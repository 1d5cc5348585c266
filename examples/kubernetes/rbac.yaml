# The permissions that a runner needs in its sandbox namespace:
#   kubectl apply --namespace NAME -f rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: unirun
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: unirun
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # A WebSocket is a `get`, which Kubernetes 1.35 and later also checks as a `create`.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # An idle Job owns the pods, so that they are deleted if the runner stops responding.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: unirun
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: unirun}
subjects:
  - {kind: ServiceAccount, name: unirun}
