# Health checks for the tailscale.com kinds. Merge this into Argo CD's settings:
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.tailscale.com_Connector: &by-condition |
    local wanted = obj.kind == "DNSConfig" and "NameserverReady" or obj.kind .. "Ready"
    local patient = {ConnectorCreating = true, ProxyGroupCreating = true, RecorderCreating = true,
                     NameserverCreating = true, EndpointsPending = true, PodsPending = true, TailnetInUse = true}
    local health = {status = "Progressing", message = "waiting for the operator"}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.type == "RolloutProgressing" and condition.status == "False" then
        return {status = "Degraded", message = condition.message}
      end
      if condition.type == wanted and condition.observedGeneration == obj.metadata.generation then
        local unready = patient[condition.reason] and "Progressing" or "Degraded"
        health = {status = condition.status == "True" and "Healthy" or unready, message = condition.message}
      end
    end
    return health
  resource.customizations.health.tailscale.com_DNSConfig: *by-condition
  resource.customizations.health.tailscale.com_PeerRelay: *by-condition
  resource.customizations.health.tailscale.com_ProxyClass: *by-condition
  resource.customizations.health.tailscale.com_ProxyGroup: *by-condition
  resource.customizations.health.tailscale.com_Recorder: *by-condition
  resource.customizations.health.tailscale.com_Tailnet: *by-condition
