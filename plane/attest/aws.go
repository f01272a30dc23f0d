package attest

import (
	"cmp"
	"context"
	"crypto/x509"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/smallstep/pkcs7"

	"mesh.internal/onboarding/api/callerid"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

var (
	awsAccountPattern   = regexp.MustCompile(`^[0-9]{12}$`)
	awsPartitionPattern = regexp.MustCompile(`^(aws(-[a-z]+)*)?$`)
	awsInstancePattern  = regexp.MustCompile(`^i-[0-9a-f]{8,32}$`)
	awsRolePattern      = regexp.MustCompile(`^(arn:aws[a-z-]*:iam::[0-9]{12}:role/.+)?$`)
)

// AWSConfig says which AWS accounts to trust and how to reach them.
type AWSConfig struct {
	// Accounts are the trusted accounts. An item may be just an account id.
	Accounts []AWSAccount `yaml:"accounts,omitempty"`
	// LookUp has the plane confirm each host with AWS's API. It is on unless set to false.
	LookUp *bool `yaml:"lookUp,omitempty"`
	// DocumentOnly accepts the instance identity document without asking STS whether the request is fresh, for a plane with no route to STS.
	DocumentOnly bool `yaml:"documentOnly,omitempty"`
	// Certificates maps regions to PEM certificates, beside or in place of the built-in ones.
	Certificates map[string]string `yaml:"certificates,omitempty"`
	Endpoints    AWSEndpoints      `yaml:"endpoints,omitempty"`
}

// AWSEndpoints replaces AWS's own URLs. In each, {region} stands for the region that is called.
type AWSEndpoints struct {
	// STS is the URL of STS.
	STS string `yaml:"sts,omitempty"`
	// EC2 is the URL of the EC2 API.
	EC2 string `yaml:"ec2,omitempty"`
	// ECS is the URL of the ECS API.
	ECS string `yaml:"ecs,omitempty"`
	// IAM is the URL of IAM.
	IAM string `yaml:"iam,omitempty"`
}

// AWSAccount is a trusted account.
type AWSAccount struct {
	// ID is the account's twelve digits, in quotes.
	ID string `yaml:"id"`
	// Partition is the account's partition. By default it is `aws`.
	Partition string `yaml:"partition,omitempty"`
	// RoleARN is a role that the plane assumes for its API calls in this account.
	RoleARN string `yaml:"roleArn,omitempty"`
	// ExternalID is the external id that the role requires, if any.
	ExternalID string `yaml:"externalId,omitempty"`
	// CredentialsFile is a shared credentials file whose default profile
	// replaces the SDK's default credentials.
	CredentialsFile string `yaml:"credentialsFile,omitempty"`
}

// UnmarshalYAML lets an id stand for the whole object.
func (a *AWSAccount) UnmarshalYAML(decode func(any) error) error {
	type account AWSAccount
	return scalarOr(decode, &a.ID, (*account)(a))
}

type awsAccountKey struct{ partition, id string }

func (a AWSAccount) key() awsAccountKey { return awsAccountKey{cmp.Or(a.Partition, "aws"), a.ID} }

func (c AWSConfig) check(p *problems) {
	seen := map[string]bool{}
	for i, account := range c.Accounts {
		field := fmt.Sprintf("aws.accounts[%d]", i)
		p.match(field+".id", account.ID, awsAccountPattern, "12 digits; write the account number in quotes")
		p.match(field+".partition", account.Partition, awsPartitionPattern, "a partition, such as aws-us-gov")
		p.match(field+".roleArn", account.RoleARN, awsRolePattern, "the ARN of an IAM role")
		p.unique(field, account.key().partition+":"+account.ID, seen)
	}
	for _, region := range slices.Sorted(maps.Keys(c.Certificates)) {
		if _, err := callerid.ParseRegion(region); err != nil {
			p.add("aws.certificates", "%v", err)
		}
		p.certificates("aws.certificates."+region, c.Certificates[region])
	}
	p.endpoint("aws.endpoints.sts", inRegion(c.Endpoints.STS, "region"))
	p.endpoint("aws.endpoints.ec2", inRegion(c.Endpoints.EC2, "region"))
	p.endpoint("aws.endpoints.ecs", inRegion(c.Endpoints.ECS, "region"))
	p.endpoint("aws.endpoints.iam", inRegion(c.Endpoints.IAM, "region"))
}

func inRegion(endpoint, region string) string {
	return strings.ReplaceAll(endpoint, "{region}", region)
}

// AWSDocument is the content of an instance identity document.
type AWSDocument struct {
	AccountID        string    `json:"accountId"`
	InstanceID       string    `json:"instanceId"`
	Region           string    `json:"region"`
	AvailabilityZone string    `json:"availabilityZone"`
	ImageID          string    `json:"imageId"`
	InstanceType     string    `json:"instanceType"`
	PrivateIP        string    `json:"privateIp"`
	PendingTime      time.Time `json:"pendingTime"`
}

// awsEnvelope is an identity document whose signature has not been checked.
type awsEnvelope struct {
	envelope *pkcs7.PKCS7
	document AWSDocument
	region   callerid.Region
}

func parseAWSEnvelope(text string) (e awsEnvelope, err error) {
	if e.envelope, err = parseEnvelope(text); err != nil {
		return e, err
	}
	if json.Unmarshal(e.envelope.Content, &e.document) != nil ||
		!awsAccountPattern.MatchString(e.document.AccountID) || !awsInstancePattern.MatchString(e.document.InstanceID) {
		return e, malformed("the signed content is not an EC2 identity document")
	}
	if e.region, err = callerid.ParseRegion(e.document.Region); err != nil {
		return e, malformed("%v", err)
	}
	return e, nil
}

// verify accepts the signature of any of the certificates, or with none given,
// of the built-in one for the document's region.
func (e awsEnvelope) verify(certificates []*x509.Certificate) (err error) {
	if len(certificates) == 0 {
		if certificates, err = AWSCertificates(e.region.Name); err != nil {
			return err
		}
	}
	for _, certificate := range certificates {
		if err = verifySignature(e.envelope, certificate); err == nil {
			return nil
		}
	}
	return forged("the document is not an rsa2048 document signed by AWS in %s: %v", e.region.Name, err)
}

//go:embed awscertificates/*.pem
var awsCertificates embed.FS

// AWSCertificates returns what is built in to verify a region's documents.
func AWSCertificates(region string) ([]*x509.Certificate, error) {
	text, err := awsCertificates.ReadFile("awscertificates/" + region + ".pem")
	if err != nil {
		return nil, errNoCertificate
	}
	return ParseCertificates(text)
}

var errNoCertificate = errors.New("no certificate is known for the document's region")

// InspectAWS verifies an rsa2048 identity document offline, against the given
// certificates or else the built-in one for its region.
func InspectAWS(text string, certificates []*x509.Certificate) (AWSDocument, error) {
	e, err := parseAWSEnvelope(text)
	if err != nil {
		return AWSDocument{}, err
	}
	if err := e.verify(certificates); err != nil {
		return AWSDocument{}, err
	}
	return e.document, nil
}

type awsAttestor struct {
	config       AWSConfig
	accounts     map[awsAccountKey]AWSAccount
	certificates map[string][]*x509.Certificate
	client       *http.Client

	sts, ec2, iam *quotas
	apis          *memo[awsScope, awsAPI]
	logins        *memo[awsScope, aws.Config]
	roles         *memo[awsProfileKey, awsRole]
}

func newAWS(config AWSConfig, client *http.Client) (*awsAttestor, error) {
	a := &awsAttestor{
		config:       config,
		accounts:     map[awsAccountKey]AWSAccount{},
		certificates: map[string][]*x509.Certificate{},
		client:       client,
		sts:          &quotas{api: "STS", rate: 100, burst: 100, transient: transientSTS},
		// Two fifths of EC2's 20 a second and 100 at once: there are other replicas and other callers.
		ec2:    &quotas{api: "the EC2 API", rate: 8, burst: 40, transient: transientAWS},
		iam:    &quotas{api: "IAM", rate: 2, burst: 5, transient: transientAWS},
		apis:   newMemo[awsScope, awsAPI](clientLifetime),
		logins: newMemo[awsScope, aws.Config](clientLifetime),
		roles:  newMemo[awsProfileKey, awsRole](roleLifetime),
	}
	for _, account := range config.Accounts {
		a.accounts[account.key()] = account
	}
	for region, text := range config.Certificates {
		var err error
		if a.certificates[region], err = ParseCertificates([]byte(text)); err != nil {
			return nil, fmt.Errorf("aws.certificates.%s: %w", region, err)
		}
	}
	return a, nil
}

func (*awsAttestor) kind() kind.Kind { return kind.EC2{} }

func (*awsAttestor) takes(evidence *onboardingv1.Evidence) bool { return evidence.GetAws() != nil }

func (a *awsAttestor) trusts(id registration.Identity) bool {
	_, trusted := a.accounts[awsAccountKey{id.AWS.Partition, id.AWS.Account}]
	return trusted
}

func (a *awsAttestor) setup() kind.Setup {
	return kind.Setup{Trusted: len(a.config.Accounts) > 0, LooksUp: enabled(a.config.LookUp)}
}

// renew leaves the image, which changes with the root volume, to the API if that is asked: a document can be older than its answer.
func (a *awsAttestor) renew(stored, proved Attested) Attested {
	if !a.setup().LooksUp && stored.Cloud.AWS != nil {
		stored.Cloud.AWS.ImageID = proved.Cloud.AWS.ImageID
	}
	return stored
}

func (a *awsAttestor) verify(ctx context.Context, p proof) (Attested, error) {
	evidence := p.evidence.GetAws()
	e, err := parseAWSEnvelope(string(evidence.GetDocument()))
	if err != nil {
		return Attested{}, err
	}
	document := e.document
	err = e.verify(a.certificates[e.region.Name])
	signed := err == nil
	if !signed && !errors.Is(err, errNoCertificate) {
		return Attested{}, err
	}
	// With no certificate, STS vouches for the account and the instance, and the EC2 API for the rest.
	if !signed && (a.config.DocumentOnly || !enabled(a.config.LookUp)) {
		return Attested{}, untrusted("the plane has no certificate for AWS region %s", e.region.Name)
	}
	if _, ok := a.accounts[awsAccountKey{e.region.Partition, document.AccountID}]; !ok {
		return Attested{}, untrusted("the plane does not trust AWS account %s in partition %s", document.AccountID, e.region.Partition)
	}
	if !a.config.DocumentOnly {
		scope := "unsigned"
		if signed {
			scope = document.AccountID + "/" + e.region.Name
		}
		if err := a.confirmCaller(ctx, a.sts.of(scope), e, p.digest, evidence, p.now); err != nil {
			return Attested{}, orUnavailable(err, "give the plane a route to STS in "+e.region.Name, "cannot have STS confirm the proof")
		}
	}

	id := &registration.AWSIdentity{
		Partition: e.region.Partition, Account: document.AccountID, Region: e.region.Name,
		EC2: &registration.EC2Instance{InstanceID: document.InstanceID},
	}
	facts := &onboarding.CloudFacts{AWS: &onboarding.AWSFacts{}}
	if signed {
		id.Zone, facts.AWS.ImageID = document.AvailabilityZone, document.ImageID
		facts.Locality = id.Region + "/" + id.Zone
		addAddress(facts, document.PrivateIP, registration.ReachVPC)
	}
	return Attested{Identity: registration.Identity{AWS: id}, Cloud: facts}, nil
}
