# Workers for `stackyard snippet`. The overlay supplies the Secret "snippets".
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - snippets.yaml
