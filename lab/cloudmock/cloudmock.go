// Package cloudmock stands in for AWS, Google Cloud, Azure and an OIDC issuer
// on loopback. It enforces the rules that they document: headers, session
// expiry, request signatures and quotas. It uses none of their SDKs, so that it
// checks those and does not merely agree with them.
package cloudmock

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/time/rate"
)

// What the plane's configuration trusts. A VM is in the first of each unless it says otherwise.
const (
	Account = "111122223333"
	// RoleAccount can be read only by assuming a role in it.
	RoleAccount = "444455556666"
	// SovereignAccount exists in the partitions aws-cn, aws-us-gov and aws-eusc.
	SovereignAccount = "777788889999"

	Project      = "ledger-prod"
	Subscription = "0b1f6471-1bf0-4dda-aec3-111122223333"
	// ChinaSubscription and GovernmentSubscription are in Azure's other clouds.
	ChinaSubscription      = "0b1f6471-1bf0-4dda-aec3-444455556666"
	GovernmentSubscription = "0b1f6471-1bf0-4dda-aec3-777788889999"

	// IssuerName is the issuer's short name.
	IssuerName = "plant"
)

// API is one of the services that the plane calls.
type API string

// The services. EC2, IAM, Compute and ARM are the management APIs.
const (
	STS          API = "sts"
	EC2          API = "ec2"
	IAM          API = "iam"
	GoogleKeys   API = "google-keys"
	GoogleLogin  API = "google-login"
	Compute      API = "compute"
	Certificates API = "certificates"
	AzureLogin   API = "azure-login"
	ARM          API = "arm"
	OIDC         API = "oidc"
	// AzureMetadata is called by hosts, and is here for Throttled.
	AzureMetadata API = "azure-metadata"
)

// Fault answers a request in a service's place, or returns false to let it through.
type Fault func(w http.ResponseWriter, r *http.Request) bool

// Status is a fault that answers every request with a status and a body.
func Status(status int, body string) Fault {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	}
}

// Clouds is the three clouds and the issuer, behind one TLS server.
type Clouds struct {
	// URL is the server's.
	URL string

	dir    string
	server *httptest.Server
	routes *http.ServeMux
	pki    *pki

	mu         sync.Mutex
	instances  []*Instance
	tasks      []*RunningTask
	principals map[string]principal
	issuerKeys []jose.JSONWebKey
	faults     map[API]Fault
	calls      map[API]int
	throttled  map[API]int
	buckets    map[string]*rate.Limiter
	// azureActions are all that the plane's role allows, unless they are nil.
	azureActions []string
}

// Start serves the clouds, and writes the plane's credentials for them in dir.
func Start(dir string) (*Clouds, error) {
	c := &Clouds{
		dir: dir, routes: http.NewServeMux(), pki: sharedPKI(), principals: map[string]principal{},
		faults: map[API]Fault{}, calls: map[API]int{}, throttled: map[API]int{}, buckets: map[string]*rate.Limiter{},
	}
	c.routeAWS()
	c.routeGCP()
	c.routeAzure()
	c.routeOIDC()
	c.server = httptest.NewUnstartedServer(c.routes)
	c.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	c.server.StartTLS()
	c.URL = c.server.URL
	c.RotateIssuerKey(false)
	files := c.awsCredentialFiles()
	files["gcp.json"], files["azure-secret"] = c.gcpCredentialFile(), azureSecret+"\n"
	files["gcp-sovereign.json"], files["web-identity"] = c.gcpSovereignFile(), webIdentityToken
	files["identity.yaml"] = c.identityConfig()
	var err error
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(c.file(name), []byte(text), 0o600))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// ForTest is Start for the length of a test. Call it outside a synctest bubble.
func ForTest(t testing.TB) *Clouds {
	t.Helper()
	c, err := Start(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Close stops every server.
func (c *Clouds) Close() {
	c.server.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, instance := range c.instances {
		instance.Close()
	}
	for _, task := range c.tasks {
		task.Close()
	}
}

// ConfigFile is an identity configuration that points a plane at these clouds only.
func (c *Clouds) ConfigFile() string { return c.file("identity.yaml") }

func (c *Clouds) file(name string) string { return filepath.Join(c.dir, name) }

func (c *Clouds) identityConfig() string {
	account := func(id, partition string) object {
		return object{"id": id, "partition": partition, "credentialsFile": c.file(partition)}
	}
	assumed := account(RoleAccount, "aws")
	assumed["roleArn"], assumed["externalId"] = lookUpRole, externalID
	certificates := object{}
	for _, region := range []string{"us-east-1", "eu-west-1", "cn-north-1", "us-gov-west-1", "eusc-de-east-1", OptInRegion} {
		certificates[region] = PEM(c.pki.aws.Certificate.Raw)
	}
	subscription := func(id, cloud string) object {
		return object{"id": id, "cloud": cloud, "tenantId": azureTenant, "clientId": azureClient, "clientSecretFile": c.file("azure-secret")}
	}
	return toJSON(object{
		"endpointRoots": PEM(c.server.Certificate().Raw),
		"aws": object{
			"accounts": []object{
				account(Account, "aws"), assumed,
				account(SovereignAccount, "aws-cn"), account(SovereignAccount, "aws-us-gov"), account(SovereignAccount, "aws-eusc"),
			},
			"certificates": certificates,
			"endpoints":    object{"sts": c.URL, "ec2": c.URL, "ecs": c.URL, "iam": c.URL},
		},
		"gcp": object{
			"projects": []string{Project}, "credentialsFile": c.file("gcp.json"),
			"endpoints": object{"keys": c.URL + "/oauth2/v3/certs", "compute": c.URL},
		},
		"azure": object{
			"subscriptions": []object{
				subscription(Subscription, "public"), subscription(ChinaSubscription, "china"), subscription(GovernmentSubscription, "usgovernment"),
			},
			"roots":     PEM(c.pki.azureRoot.Certificate.Raw),
			"endpoints": object{"login": c.URL, "resourceManager": c.URL, "certificates": c.URL},
		},
		"jwt": object{"issuers": []object{{
			"issuer": c.Issuer(), "shortName": IssuerName, "tokenFields": object{"attributes": object{"jsonPath": ".attributes"}},
		}}},
	})
}

// RoundTrip answers a request in memory, with no socket. A request may then name
// a cloud's real host, and is refused unless that is the right one.
func (c *Clouds) RoundTrip(r *http.Request) (*http.Response, error) {
	received := r.Clone(r.Context())
	if received.Host == "" {
		received.Host = r.URL.Host
	}
	if received.Body == nil {
		received.Body = http.NoBody
	}
	defer received.Body.Close()
	recorder := httptest.NewRecorder()
	c.routes.ServeHTTP(recorder, received)
	response := recorder.Result()
	response.Request = r
	return response, r.Context().Err()
}

// Inject puts a fault in front of a service. Nil removes it.
func (c *Clouds) Inject(api API, fault Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults[api] = fault
}

// Calls counts the requests that the services have had.
func (c *Clouds) Calls(apis ...API) (total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, api := range apis {
		total += c.calls[api]
	}
	return total
}

// Throttled counts the requests that a service refused as over its quota.
func (c *Clouds) Throttled(api API) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.throttled[api]
}

// receive counts a request, and reports whether it is the service's to answer.
func (c *Clouds) receive(api API, host string, w http.ResponseWriter, r *http.Request) bool {
	c.mu.Lock()
	c.calls[api]++
	fault := c.faults[api]
	c.mu.Unlock()
	if name, _, _ := net.SplitHostPort(r.Host); r.Host != host && !net.ParseIP(name).IsLoopback() {
		http.Error(w, string(api)+" is at "+host+", not "+r.Host, http.StatusMisdirectedRequest)
		return false
	}
	return fault == nil || !fault(w, r)
}

// withinQuota spends one request from a scope's token bucket.
func (c *Clouds) withinQuota(api API, scope string, perSecond rate.Limit, burst int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := string(api) + "/" + strings.ToLower(scope)
	if c.buckets[key] == nil {
		c.buckets[key] = rate.NewLimiter(perSecond, burst)
	}
	if c.buckets[key].Allow() {
		return true
	}
	c.throttled[api]++
	return false
}

// object is a JSON object.
type object = map[string]any

func toJSON(value object) string { return string(must(json.Marshal(value))) }

func writeJSON(w http.ResponseWriter, status int, value object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, toJSON(value))
}

// PEM encodes a DER certificate.
func PEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// must is for making keys and encoding values, which fails only through a bug here.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
