package cloudmock

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	gcpAccessToken = "mock-google-access-token"
	// gcpUniverse is a sovereign one, which has no token exchange.
	gcpUniverse = "universe.test"
)

// GoogleKey signs Compute Engine's identity tokens.
func (c *Clouds) GoogleKey() jose.JSONWebKey {
	return jose.JSONWebKey{Key: c.pki.google, KeyID: "google-1", Algorithm: "RS256", Use: "sig"}
}

// ProjectNumber is the number of the VM's project.
func (vm VM) ProjectNumber() int64 {
	return 700_000_000_000 + int64(crc32.ChecksumIEEE([]byte(vm.Account)))
}

// ServiceAccount is the e-mail address of a Google VM's account, which is of another project.
func (vm VM) ServiceAccount() string {
	return cmp.Or(vm.Email, "ledger@shared-accounts.iam.gserviceaccount.com")
}

// GCPClaims are those of the VM's full-format identity token.
func (vm VM) GCPClaims(audience string) map[string]any {
	return object{
		"iss": "https://accounts.google.com", "aud": audience, "sub": "1077", "azp": "1077", "email": vm.ServiceAccount(),
		"iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(),
		"google": object{"compute_engine": object{
			"project_id": vm.Account, "project_number": vm.ProjectNumber(), "zone": vm.Zone, "instance_id": vm.ID, "instance_name": vm.Name,
		}},
	}
}

func (i *Instance) serveGCP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Metadata-Flavor", "Google")
	if r.Header.Get("Metadata-Flavor") != "Google" {
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		return
	}
	for query := r.URL.Query(); ; {
		i.mu.Lock()
		vm, changed := i.vm, i.changed
		i.mu.Unlock()
		text, ok := i.gcpItem(r, vm)
		if !ok && strings.Contains(r.URL.Path, "/service-accounts/") {
			writeJSON(w, http.StatusNotFound, object{"error": "invalid_request", "error_description": "Service account not enabled on this instance"})
			return
		}
		if !ok {
			http.NotFound(w, r)
			return
		}
		etag := fmt.Sprintf("%x", crc32.ChecksumIEEE([]byte(text)))
		if query.Get("wait_for_change") != "true" || query.Get("last_etag") != etag {
			w.Header().Set("ETag", etag)
			_, _ = io.WriteString(w, text)
			return
		}
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

func (i *Instance) gcpItem(r *http.Request, vm VM) (string, bool) {
	path := strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/instance/")
	if audience := r.URL.Query().Get("audience"); path == "service-accounts/default/identity" && audience != "" && !vm.NoServiceAccount {
		claims := vm.GCPClaims(audience)
		if r.URL.Query().Get("format") != "full" {
			delete(claims, "google")
		}
		return SignJWT(i.clouds.GoogleKey(), claims), true
	}
	text, ok := map[string]string{
		"id":                      vm.ID,
		"zone":                    fmt.Sprintf("projects/%d/zones/%s", vm.ProjectNumber(), vm.Zone),
		"network-interfaces/0/ip": vm.PrivateIP,
		"network-interfaces/0/access-configs/0/external-ip": vm.PublicIP,
		"preempted":         strings.ToUpper(strconv.FormatBool(vm.Preempted)),
		"maintenance-event": cmp.Or(vm.Maintenance, "NONE"),
	}[path]
	return text, ok
}

func (c *Clouds) gcpKey(universe, tokenPath string) string {
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(c.pki.planeAccount))})
	return toJSON(object{
		"type": "service_account", "client_email": "plane@" + Project + ".iam.gserviceaccount.com", "private_key": string(key),
		"token_uri": c.URL + tokenPath, "universe_domain": universe,
	})
}

func (c *Clouds) gcpCredentialFile() string { return c.gcpKey("googleapis.com", "/token") }
func (c *Clouds) gcpSovereignFile() string  { return c.gcpKey(gcpUniverse, "/absent") }

// SovereignKeyFile is the plane's key in a universe other than googleapis.com.
func (c *Clouds) SovereignKeyFile() string { return c.file("gcp-sovereign.json") }

// signedByPlane reports whether a JWT has the signature of the plane's service account, and a scope that covers reading Compute Engine.
func (c *Clouds) signedByPlane(text string) bool {
	token, err := jose.ParseSignedCompact(text, []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return false
	}
	claims, err := token.Verify(c.pki.planeAccount.Public())
	return err == nil && strings.Contains(string(claims), `"scope":"https://www.googleapis.com/auth/compute.readonly"`)
}

func (c *Clouds) routeGCP() {
	c.routes.HandleFunc("GET /oauth2/v3/certs", func(w http.ResponseWriter, r *http.Request) {
		if key := c.GoogleKey(); c.receive(GoogleKeys, "www.googleapis.com", w, r) {
			w.Header().Set("Cache-Control", "public, max-age=1800, must-revalidate")
			writeJSON(w, http.StatusOK, object{"keys": []jose.JSONWebKey{key.Public()}})
		}
	})
	c.routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		if !c.receive(GoogleLogin, "oauth2.googleapis.com", w, r) {
			return
		}
		if !c.signedByPlane(r.PostFormValue("assertion")) {
			writeJSON(w, http.StatusBadRequest, object{"error": "invalid_grant"})
			return
		}
		writeJSON(w, http.StatusOK, object{"access_token": gcpAccessToken, "token_type": "Bearer", "expires_in": 3600})
	})
	c.routes.HandleFunc("GET /compute/v1/projects/{project}/zones/{zone}/{kind}/{name}", c.serveCompute)
}

func (c *Clouds) serveCompute(w http.ResponseWriter, r *http.Request) {
	bearer := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	host, authorized := "compute.googleapis.com", bearer == gcpAccessToken
	if r.Host == "compute."+gcpUniverse {
		host, authorized = r.Host, c.signedByPlane(bearer)
	}
	if !c.receive(Compute, host, w, r) {
		return
	}
	refuse := func(status int, reason string) {
		writeJSON(w, status, object{"error": object{"code": status, "message": reason, "errors": []object{{"reason": reason}}}})
	}
	project, name := r.PathValue("project"), r.PathValue("name")
	vm, found := c.find(GCP, func(vm VM) bool {
		// A disk keeps its name when its instance is renamed.
		named := map[string]bool{"instances": name == vm.Name || name == vm.ID, "disks": name == "boot-"+vm.ID}[r.PathValue("kind")]
		return vm.Account == project && vm.Zone == r.PathValue("zone") && named
	})
	switch {
	case !authorized:
		refuse(http.StatusUnauthorized, "authError")
	// The real quota is per project and minute, and differs between projects.
	case !c.withinQuota(Compute, project, 20, 100):
		refuse(http.StatusForbidden, "rateLimitExceeded")
	case !found:
		refuse(http.StatusNotFound, "notFound")
	case r.PathValue("kind") == "disks":
		writeJSON(w, http.StatusOK, object{"id": vm.Disk, "name": name})
	default:
		status, disks := "RUNNING", "https://www.googleapis.com/compute/v1/projects/"+project+"/zones/"+vm.Zone+"/disks/"
		if vm.Stopped {
			status = "TERMINATED"
		}
		var accounts []object
		if !vm.NoServiceAccount {
			accounts = []object{{"email": vm.ServiceAccount()}}
		}
		writeJSON(w, http.StatusOK, object{
			"id": vm.ID, "name": vm.Name, "status": status, "labels": vm.Tags, "tags": object{"items": vm.SecurityGroups}, "serviceAccounts": accounts,
			"disks": []object{{"source": disks + "data"}, {"boot": true, "source": disks + "boot-" + vm.ID}},
			"networkInterfaces": []object{
				{"name": "nic1", "networkIP": vm.OtherIP, "accessConfigs": []object{{"natIP": vm.OtherPublicIP}}},
				{"name": "nic0", "networkIP": vm.PrivateIP, "accessConfigs": []object{{"natIP": vm.PublicIP}}, "ipv6AccessConfigs": []object{{"externalIpv6": vm.ExternalIPv6}}},
			},
		})
	}
}
