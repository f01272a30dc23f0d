package kind

import (
	"cmp"
	"fmt"
	"strings"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

// GCE is a Compute Engine instance.
type GCE struct{}

// Traits implements Kind.
func (GCE) Traits() Traits {
	return Traits{Name: "gcp", Noun: "GCP", Attested: true, Selectable: true}
}

// Has implements Kind.
func (GCE) Has(id registration.Identity) bool { return id.GCP != nil }

// InstanceKey implements Kind.
func (GCE) InstanceKey(id registration.Identity) string {
	if id.GCP.GCE == nil {
		return ""
	}
	return strings.Join([]string{"gcp", id.GCP.ProjectNumber, id.GCP.Zone, id.GCP.GCE.InstanceID}, "/")
}

// HostName implements Kind.
func (GCE) HostName(group string, id registration.Identity) string {
	return naming.Join(group, "gcp", id.GCP.ProjectID, id.GCP.Zone, "gce", id.GCP.GCE.InstanceID)
}

// Tenant implements Kind.
func (GCE) Tenant(id registration.Identity) string {
	return "GCP project " + cmp.Or(id.GCP.ProjectID, id.GCP.SnakeProjectID)
}

// Match implements Kind.
func (GCE) Match(matcher policy.Matcher) (r Conditions, ok bool) {
	if matcher.GCP == nil {
		return nil, false
	}
	m := matcher.GCP
	r.require("gcp.projects", gcpProjectIDOrNumber(), m.Projects...)
	r.narrow("gcp.regions", gcpRegion(), m.Regions)
	r.narrow("gcp.zones", gcpZone(), m.Zones)
	r.narrow("gcp.gce.serviceAccounts", gcpServiceAccount(), orZero(m.GCE).ServiceAccounts)
	return r, true
}

// Select implements Kind.
func (GCE) Select(selector externalworkload.IdentitySelector) []Entry {
	return entries("gcp", selector.GCP, compileGCP)
}

func compileGCP(entry externalworkload.GCPSelector) Conditions {
	var r Conditions
	r.equal("projectId", gcpProjectID(), entry.ProjectID)
	r.equal("zone", gcpZone(), entry.Zone)
	r.equal("name", gcpName(), entry.Name)
	r.equal("serviceAccount", gcpServiceAccount(), entry.ServiceAccount)
	r.equal("tag", gcpTag(), entry.Tag)
	r.pair("label", gcpLabel, entry.Label)
	return r
}

func (h Host) gcp() onboarding.GCPFacts { return orZero(orZero(h.Cloud).GCP) }

func (h Host) projectID() string {
	return cmp.Or(h.Identity.GCP.ProjectID, h.Identity.GCP.SnakeProjectID)
}

func gcpProjectID() Attribute { return single("project", FromIdentity, Host.projectID) }

func gcpProjectIDOrNumber() Attribute {
	return Attribute{Noun: "project", Read: func(h Host) []string {
		return present(h.projectID(), cmp.Or(h.Identity.GCP.ProjectNumber, h.Identity.GCP.SnakeProjectNumber))
	}}
}

func gcpRegion() Attribute {
	return single("region", FromIdentity, func(h Host) string { return h.Identity.GCP.Region })
}

func gcpZone() Attribute {
	return single("zone", FromIdentity, func(h Host) string { return h.Identity.GCP.Zone })
}

func gcpName() Attribute {
	return single("name", FromIdentity, func(h Host) string { return orZero(h.Identity.GCP.GCE).Name })
}

func gcpServiceAccount() Attribute {
	return single("service account", FromIdentity, func(h Host) string { return orZero(h.Identity.GCP.GCE).ServiceAccount })
}

func gcpTag() Attribute {
	return several("network tag", func(h Host) []string { return h.gcp().Tags })
}

func gcpLabel(key string) Attribute {
	return several(fmt.Sprintf("label %q", key), func(h Host) []string { return valueOf(h.gcp().Labels, key) })
}
