package attest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

var (
	// An older project's id has a domain before it.
	gcpProjectPattern = regexp.MustCompile(`^([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*$`)
	gcpZonePattern    = regexp.MustCompile(`^([a-z][a-z0-9-]*)-[a-z0-9]+$`)
	gcpNamePattern    = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	gcpIDPattern      = regexp.MustCompile(`^[1-9][0-9]{0,19}$`)
)

// GCPConfig says which Google Cloud projects to trust and how to reach them.
type GCPConfig struct {
	// Projects are the trusted projects, by id or number.
	Projects []string `yaml:"projects,omitempty"`
	// LookUp has the plane confirm each instance with the Compute API. It is on unless set to false.
	LookUp *bool `yaml:"lookUp,omitempty"`
	// CredentialsFile replaces Application Default Credentials.
	CredentialsFile string `yaml:"credentialsFile,omitempty"`
	// Issuer is the issuer of identity tokens, which differs in a sovereign cloud.
	Issuer string `yaml:"issuer,omitempty"`
	// Endpoints replaces Google's own URLs.
	Endpoints GCPEndpoints `yaml:"endpoints,omitempty"`
}

// GCPEndpoints replaces Google's own URLs.
type GCPEndpoints struct {
	// Keys is the URL of the JWKS that verifies identity tokens.
	Keys string `yaml:"keys,omitempty"`
	// Compute is the base of the Compute API, with no path.
	Compute string `yaml:"compute,omitempty"`
}

func (c GCPConfig) check(p *problems) {
	for i, project := range c.Projects {
		p.match(fmt.Sprintf("gcp.projects[%d]", i), project, gcpProjectPattern, "a project's id or number")
	}
	p.endpoint("gcp.issuer", c.Issuer)
	p.endpoint("gcp.endpoints.keys", c.Endpoints.Keys)
	p.endpoint("gcp.endpoints.compute", c.Endpoints.Compute)
}

type gcpAttestor struct {
	config  GCPConfig
	keys    *keySet
	compute *quotas
	apis    *memo[struct{}, gcpAPI]
	connect func(context.Context) (gcpAPI, error)
}

func newGCP(ctx context.Context, config GCPConfig, client *http.Client) *gcpAttestor {
	return &gcpAttestor{
		config: config,
		keys: remoteKeys(client, cmp.Or(config.Issuer, "https://accounts.google.com"),
			cmp.Or(config.Endpoints.Keys, "https://www.googleapis.com/oauth2/v3/certs")),
		compute: &quotas{api: "the Compute API", rate: 8, burst: 40, transient: transientGCP},
		apis:    newMemo[struct{}, gcpAPI](clientLifetime),
		// Google's token sources keep their context for every renewal, so theirs is the plane's.
		connect: func(context.Context) (gcpAPI, error) { return connectGCP(ctx, config, client) },
	}
}

func (*gcpAttestor) kind() kind.Kind { return kind.GCE{} }

func (*gcpAttestor) takes(evidence *onboardingv1.Evidence) bool { return evidence.GetGcp() != nil }

func (g *gcpAttestor) trusts(id registration.Identity) bool {
	return slices.Contains(g.config.Projects, id.GCP.ProjectID) || slices.Contains(g.config.Projects, id.GCP.ProjectNumber)
}

func (g *gcpAttestor) setup() kind.Setup {
	return kind.Setup{Trusted: len(g.config.Projects) > 0, LooksUp: enabled(g.config.LookUp)}
}

// renew takes the whole identity, since the token has all of it. A stopped instance can be given another account or name.
func (*gcpAttestor) renew(stored, proved Attested) Attested {
	stored.Identity = proved.Identity
	return stored
}

func (g *gcpAttestor) verify(ctx context.Context, p proof) (Attested, error) {
	if len(g.config.Projects) == 0 {
		return Attested{}, untrusted("the plane does not trust this host's Google Cloud project")
	}
	token, claims, err := parseToken(p.evidence.GetGcp().GetToken(), jose.RS256)
	if err != nil {
		return Attested{}, err
	}
	// A service account can sign any claims with a key of its own.
	if claims.Issuer != g.keys.issuer {
		return Attested{}, forged("the token was issued by %.100q, not %s", claims.Issuer, g.keys.issuer)
	}
	payload, err := g.keys.payload(ctx, token, p.now)
	if err != nil {
		return Attested{}, err
	}
	if err := checkLifetime(claims, p.now); err != nil {
		return Attested{}, err
	}
	switch audience := claims.Audience; {
	case len(audience) != 1 || !strings.HasPrefix(audience[0], p.planeName+"/"):
		return Attested{}, wrongAudience("the token's audience is %.200q, which is not this plane", strings.Join(audience, ", "))
	case audience[0] != p.digest.GCPAudience(p.planeName):
		return Attested{}, replayed("the token was issued for another connection")
	}
	id, err := gcpIdentity(payload)
	if err != nil {
		return Attested{}, err
	}
	if !g.trusts(registration.Identity{GCP: id}) {
		return Attested{}, untrusted("the plane does not trust Google Cloud project %s", id.ProjectID)
	}
	return Attested{
		Identity: registration.Identity{GCP: id},
		Cloud:    &onboarding.CloudFacts{Locality: id.Region + "/" + id.Zone, GCP: &onboarding.GCPFacts{}},
	}, nil
}

func gcpIdentity(payload []byte) (*registration.GCPIdentity, error) {
	var claims struct {
		Email  string `json:"email"`
		Google struct {
			Instance struct {
				ProjectID     string          `json:"project_id"`
				ProjectNumber josejson.Number `json:"project_number"`
				Zone          string          `json:"zone"`
				ID            string          `json:"instance_id"`
				Name          string          `json:"instance_name"`
			} `json:"compute_engine"`
		} `json:"google"`
	}
	err := josejson.Unmarshal(payload, &claims)
	vm := claims.Google.Instance
	zone := gcpZonePattern.FindStringSubmatch(vm.Zone)
	if err != nil || zone == nil || !gcpProjectPattern.MatchString(vm.ProjectID) || !gcpNamePattern.MatchString(vm.Name) ||
		!gcpIDPattern.MatchString(vm.ID) || !gcpIDPattern.MatchString(vm.ProjectNumber.String()) {
		return nil, malformed("the token names no Compute Engine instance; a pod's or an impersonated account's token does not")
	}
	return &registration.GCPIdentity{
		ProjectNumber: vm.ProjectNumber.String(), ProjectID: vm.ProjectID, Region: zone[1], Zone: vm.Zone,
		GCE: &registration.Instance{InstanceID: vm.ID, Name: vm.Name, ServiceAccount: claims.Email},
	}, nil
}
