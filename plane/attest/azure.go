package attest

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

const (
	// azureFreshness is how old a document may be. Azure would allow six hours.
	azureFreshness = 5 * time.Minute
	// listLifetime is how often all the VMs of a subscription may be listed.
	listLifetime = 5 * time.Minute
)

var (
	guidPattern = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// AzureCloud is one of Azure's separate clouds.
type AzureCloud string

// The values of AzureCloud.
const (
	AzurePublic       AzureCloud = "public"
	AzureUSGovernment AzureCloud = "usgovernment"
	AzureChina        AzureCloud = "china"
)

type azureNames struct{ signer, login, resourceManager string }

// names is zero for an unknown cloud.
func (c AzureCloud) names() azureNames {
	switch c {
	case AzurePublic, "":
		return azureNames{"metadata.azure.com", "https://login.microsoftonline.com/", "https://management.azure.com"}
	case AzureUSGovernment:
		return azureNames{"metadata.azure.us", "https://login.microsoftonline.us/", "https://management.usgovcloudapi.net"}
	case AzureChina:
		return azureNames{"metadata.azure.cn", "https://login.chinacloudapi.cn/", "https://management.chinacloudapi.cn"}
	}
	return azureNames{}
}

func (c AzureCloud) sovereign() bool { return c != AzurePublic && c != "" }

// Validate says whether this is a known cloud.
func (c AzureCloud) Validate() error {
	if c.names().signer == "" {
		return fmt.Errorf("%q is not public, usgovernment or china", c)
	}
	return nil
}

// AzureConfig says which Azure subscriptions to trust and how to reach them.
type AzureConfig struct {
	// Subscriptions are the trusted subscriptions.
	Subscriptions []AzureSubscription `yaml:"subscriptions,omitempty"`
	// LookUp has the plane confirm each VM with Azure Resource Manager. It is on unless set to false.
	LookUp *bool `yaml:"lookUp,omitempty"`
	// Roots are PEM certificates that replace the system's as the signers' roots.
	Roots string `yaml:"roots,omitempty"`
	// Intermediates are PEM certificates that need not be fetched.
	Intermediates string         `yaml:"intermediates,omitempty"`
	Endpoints     AzureEndpoints `yaml:"endpoints,omitempty"`
}

// AzureEndpoints replaces Azure's own URLs.
type AzureEndpoints struct {
	// Login is the URL of Microsoft Entra ID.
	Login string `yaml:"login,omitempty"`
	// ResourceManager is the URL of Azure Resource Manager.
	ResourceManager string `yaml:"resourceManager,omitempty"`
	// Certificates stands in for Microsoft's and DigiCert's servers as the source of intermediates.
	Certificates string `yaml:"certificates,omitempty"`
}

// AzureSubscription is a trusted subscription.
type AzureSubscription struct {
	// ID is the subscription id.
	ID string `yaml:"id"`
	// Cloud is the Azure cloud that has the subscription. By default it is `public`.
	Cloud AzureCloud `yaml:"cloud,omitempty"`
	// TenantID is the tenant at which the plane signs in for this subscription.
	TenantID string `yaml:"tenantId,omitempty"`
	// ClientID is an application whose secret replaces the SDK's default credential.
	ClientID string `yaml:"clientId,omitempty"`
	// ClientSecretFile is the file that holds that application's secret.
	ClientSecretFile string `yaml:"clientSecretFile,omitempty"`
}

// UnmarshalYAML lets an id stand for the whole object.
func (s *AzureSubscription) UnmarshalYAML(decode func(any) error) error {
	type subscription AzureSubscription
	return scalarOr(decode, &s.ID, (*subscription)(s))
}

func (c AzureConfig) check(p *problems) {
	seen := map[string]bool{}
	for i, subscription := range c.Subscriptions {
		field := fmt.Sprintf("azure.subscriptions[%d]", i)
		p.match(field+".id", subscription.ID, guidPattern, "a subscription's id, which is a GUID")
		p.unique(field, strings.ToLower(subscription.ID), seen)
		if err := subscription.Cloud.Validate(); err != nil {
			p.add(field+".cloud", "%v", err)
		}
		if secret := subscription.ClientSecretFile != ""; secret != (subscription.ClientID != "") || secret && subscription.TenantID == "" {
			p.add(field, "clientId and clientSecretFile need each other and tenantId")
		}
	}
	p.certificates("azure.roots", c.Roots)
	p.certificates("azure.intermediates", c.Intermediates)
	p.endpoint("azure.endpoints.login", c.Endpoints.Login)
	p.endpoint("azure.endpoints.resourceManager", c.Endpoints.ResourceManager)
	p.endpoint("azure.endpoints.certificates", c.Endpoints.Certificates)
}

type azureAttestor struct {
	config AzureConfig
	trust  AzureTrust
	client *http.Client

	issuers           *azureIssuers
	arm, sovereignARM *quotas
	apis              *memo[string, azureAPI]
	// places holds, for a subscription, the resource id of each vmId.
	places *memo[string, map[string]string]
}

func newAzure(config AzureConfig, client *http.Client) (*azureAttestor, error) {
	a := &azureAttestor{
		config: config, client: client, issuers: newAzureIssuers(client, config.Endpoints.Certificates),
		// Two fifths of Resource Manager's 25 reads a second and 250 at once, and of the other clouds' 12,000 an hour.
		arm:          &quotas{api: "Azure Resource Manager", rate: 10, burst: 100, transient: transientAzure},
		sovereignARM: &quotas{api: "Azure Resource Manager", rate: 1.3, burst: 100, transient: transientAzure},
		apis:         newMemo[string, azureAPI](clientLifetime),
		places:       newMemo[string, map[string]string](listLifetime),
	}
	var err error
	if config.Roots != "" {
		if a.trust.Roots, err = ParseCertificates([]byte(config.Roots)); err != nil {
			return nil, err
		}
	}
	if config.Intermediates != "" {
		if a.trust.Intermediates, err = ParseCertificates([]byte(config.Intermediates)); err != nil {
			return nil, err
		}
	}
	return a, nil
}

func (a *azureAttestor) subscription(id string) (AzureSubscription, bool) {
	for _, subscription := range a.config.Subscriptions {
		if strings.EqualFold(subscription.ID, id) {
			return subscription, true
		}
	}
	return AzureSubscription{}, false
}

func (*azureAttestor) kind() kind.Kind { return kind.Azure{} }

func (*azureAttestor) takes(evidence *onboardingv1.Evidence) bool { return evidence.GetAzure() != nil }

func (a *azureAttestor) trusts(id registration.Identity) bool {
	_, trusted := a.subscription(id.Azure.Subscription)
	return trusted
}

func (a *azureAttestor) setup() kind.Setup {
	return kind.Setup{Trusted: len(a.config.Subscriptions) > 0, LooksUp: enabled(a.config.LookUp)}
}

// renew has nothing to copy, since all that Azure signs is in the instance key.
func (*azureAttestor) renew(stored, _ Attested) Attested { return stored }

func (a *azureAttestor) verify(ctx context.Context, p proof) (Attested, error) {
	evidence, now := p.evidence.GetAzure(), p.now
	if len(a.config.Subscriptions) == 0 {
		return Attested{}, untrusted("the plane does not trust this host's Azure subscription")
	}
	e, err := parseAzureEnvelope(evidence.GetDocument())
	if err != nil {
		return Attested{}, err
	}
	chain, err := a.trust.verifyChain(e, now, func(child *x509.Certificate) (*x509.Certificate, error) { return a.issuers.of(ctx, child) })
	if err != nil {
		return Attested{}, err
	}
	// Any TLS certificate has such a chain. Its holder learns nothing of the allow-list.
	if !e.signedIn(AzurePublic) && !e.signedIn(AzureUSGovernment) && !e.signedIn(AzureChina) {
		return Attested{}, forged("the document's signer is not Azure's metadata service")
	}
	document := e.document
	if err := document.check(now); err != nil {
		return Attested{}, err
	}
	switch subscription, ok := a.subscription(document.SubscriptionID); {
	case now.Sub(document.CreatedOn) > azureFreshness:
		return Attested{}, expired("the document was made %s ago", now.Sub(document.CreatedOn).Round(time.Second))
	case document.Nonce != p.digest.AzureNonce():
		return Attested{}, replayed("the document was made for another connection")
	case !ok || !e.signedIn(subscription.Cloud):
		return Attested{}, untrusted("the plane does not trust Azure subscription %s in the cloud of %s", document.SubscriptionID, document.Signer[0])
	}
	a.issuers.keep(chain)
	return Attested{
		Identity: registration.Identity{Azure: &registration.AzureIdentity{
			Subscription: document.SubscriptionID, Compute: &registration.Instance{InstanceID: document.VMID},
		}},
		Cloud: &onboarding.CloudFacts{Azure: &onboarding.AzureFacts{}},
		Hint:  HintOf(p.evidence),
	}, nil
}
