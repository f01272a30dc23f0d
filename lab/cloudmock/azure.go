package cloudmock

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	azureTenant      = "72f988bf-0000-0000-0000-2d7cd011db47"
	azureClient      = "c11e0700-0000-0000-0000-000000000001"
	azureSecret      = "mock-client-secret"
	azureAccessToken = "mock-azure-access-token"

	// Every Azure VM is in this subnet, and its network is in a group of its own.
	NetworkGroup, VirtualNetwork, Subnet = "Network-RG", "Shared-VNet", "Apps"
)

var noncePattern = regexp.MustCompile(`^[\w-]{1,32}$`)

func azureHosts(subscription string) (signer, resourceManager string) {
	switch subscription {
	case ChinaSubscription:
		return "metadata.azure.cn", "management.chinacloudapi.cn"
	case GovernmentSubscription:
		return "metadata.azure.us", "management.usgovcloudapi.net"
	}
	return "metadata.azure.com", "management.azure.com"
}

func (vm VM) armID(group, resource string) string {
	return "/subscriptions/" + vm.Account + "/resourceGroups/" + group + "/providers/" + resource
}

// ResourceID is an Azure VM's.
func (vm VM) ResourceID() string {
	if vm.ScaleSet != "" {
		return vm.armID(vm.ResourceGroup, "Microsoft.Compute/virtualMachineScaleSets/"+vm.ScaleSet+"/virtualMachines/"+vm.Name)
	}
	return vm.armID(vm.ResourceGroup, "Microsoft.Compute/virtualMachines/"+vm.Name)
}

// AzureName is the name by which Azure's events and API know the VM.
func (vm VM) AzureName() string { return strings.TrimPrefix(vm.ScaleSet+"_"+vm.Name, "_") }

// AzureDocument is the content of the VM's attested data.
func (vm VM) AzureDocument(nonce string) string {
	const layout = "01/02/06 15:04:05 -0000"
	now := time.Now().UTC()
	return toJSON(object{
		"vmId": vm.ID, "subscriptionId": vm.Account, "nonce": nonce, "sku": "22_04-lts",
		"timeStamp": object{"createdOn": now.Format(layout), "expiresOn": now.Add(6 * time.Hour).Format(layout)},
	})
}

// withinAzureRate allows five requests in any second.
func (i *Instance) withinAzureRate() bool {
	i.mu.Lock()
	i.recent = append(slices.DeleteFunc(i.recent, func(at time.Time) bool { return time.Since(at) >= time.Second }), time.Now())
	within := len(i.recent) <= 5
	i.mu.Unlock()
	if !within {
		i.clouds.mu.Lock()
		defer i.clouds.mu.Unlock()
		i.clouds.throttled[AzureMetadata]++
	}
	return within
}

func (i *Instance) serveAzure(w http.ResponseWriter, r *http.Request, vm VM) {
	query := r.URL.Query()
	switch path := strings.TrimPrefix(r.URL.Path, "/metadata/"); {
	case r.Header.Get("Metadata") != "true" || len(query["api-version"]) != 1 || r.Method != http.MethodGet && path != "scheduledevents":
		writeJSON(w, http.StatusBadRequest, object{"error": "Bad request."})
	case !i.withinAzureRate():
		writeJSON(w, http.StatusTooManyRequests, object{"error": "Too many requests."})
	case path == "instance":
		var nics []object
		for _, private := range []string{vm.OtherIP, vm.PrivateIP} {
			// A Standard-SKU public address is not listed here.
			if address := (object{"privateIpAddress": private, "publicIpAddress": ""}); private != "" {
				nics = append(nics, object{"ipv4": object{"ipAddress": []object{address}}, "ipv6": object{"ipAddress": []object{}}})
			}
		}
		writeJSON(w, http.StatusOK, object{
			"compute": object{"vmId": vm.ID, "name": vm.AzureName(), "resourceId": vm.ResourceID(), "location": vm.Region, "zone": vm.Zone},
			"network": object{"interface": nics},
		})
	case path == "loadbalancer" && vm.PublicIP != "":
		writeJSON(w, http.StatusOK, object{"loadbalancer": object{"publicIpAddresses": []object{{"frontendIpAddress": vm.PublicIP, "privateIpAddress": vm.PrivateIP}}}})
	case path == "loadbalancer":
		writeJSON(w, http.StatusNotFound, object{"error": "No load balancer metadata is found. Check if your virtual machine is using any nonbasic SKU load balancer and retry later."})
	case path == "scheduledevents" && r.Method == http.MethodPost:
		i.approve(w, r)
	case path == "attested/document" && noncePattern.MatchString(query.Get("nonce")):
		signer, _ := azureHosts(vm.Account)
		writeJSON(w, http.StatusOK, object{"encoding": "pkcs7", "signature": i.clouds.pki.azure[signer].Sign(vm.AzureDocument(query.Get("nonce")))})
	case path == "scheduledevents":
		events := []object{}
		for n, event := range vm.Events {
			status, start, source := "Started", "", "Platform"
			if event.ByUser {
				source = "User"
			}
			if !event.NotBefore.IsZero() {
				status, start = "Scheduled", event.NotBefore.UTC().Format(http.TimeFormat)
			}
			events = append(events, object{"EventId": eventID(n), "EventSource": source, "EventType": event.Type, "Resources": event.Resources, "EventStatus": status, "NotBefore": start})
		}
		writeJSON(w, http.StatusOK, object{"DocumentIncarnation": len(events), "Events": events})
	default:
		writeJSON(w, http.StatusNotFound, object{"error": "Not found."})
	}
}

func eventID(n int) string { return fmt.Sprintf("602d9444-d2cd-49c7-8624-%012x", n) }

// approve starts events at once, for every VM that they name.
func (i *Instance) approve(w http.ResponseWriter, r *http.Request) {
	var request struct{ StartRequests []struct{ EventID string } }
	if json.NewDecoder(r.Body).Decode(&request) != nil || len(request.StartRequests) == 0 {
		writeJSON(w, http.StatusBadRequest, object{"error": "Bad request."})
		return
	}
	i.Update(func(vm *VM) {
		vm.Events = slices.Clone(vm.Events)
		for n := range vm.Events {
			if slices.Contains(request.StartRequests, struct{ EventID string }{eventID(n)}) {
				vm.Events[n].NotBefore = time.Time{}
			}
		}
	})
}

func (c *Clouds) routeAzure() {
	c.routes.HandleFunc("GET "+chinaIntermediatePath, func(w http.ResponseWriter, r *http.Request) {
		if c.receive(Certificates, "cacerts.digicert.cn", w, r) {
			_, _ = w.Write(c.pki.chinaCA.Certificate.Raw)
		}
	})
	c.routes.HandleFunc("GET /pkiops/certs/", func(w http.ResponseWriter, r *http.Request) {
		host := "www.microsoft.com"
		if r.Host == "caissuers.microsoft.com" {
			host = r.Host
		}
		switch {
		case !c.receive(Certificates, host, w, r):
		case r.URL.EscapedPath() == intermediatePath:
			_, _ = w.Write(c.pki.azureCA.Certificate.Raw)
		default:
			http.NotFound(w, r)
		}
	})
	c.routes.HandleFunc("GET /common/discovery/instance", func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, http.StatusOK, object{"tenant_discovery_endpoint": "https://" + r.Host + "/" + azureTenant + "/v2.0/.well-known/openid-configuration"})
	})
	c.routes.HandleFunc("GET /"+azureTenant+"/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		base := "https://" + r.Host + "/" + azureTenant
		writeJSON(w, http.StatusOK, object{"issuer": base + "/v2.0", "token_endpoint": base + "/oauth2/v2.0/token", "authorization_endpoint": base + "/oauth2/v2.0/authorize"})
	})
	c.routes.HandleFunc("POST /"+azureTenant+"/oauth2/v2.0/token", func(w http.ResponseWriter, r *http.Request) {
		resourceManager, _, _ := strings.Cut(strings.TrimPrefix(r.PostFormValue("scope"), "https://"), "/")
		login := map[string]string{"management.chinacloudapi.cn": "login.chinacloudapi.cn", "management.usgovcloudapi.net": "login.microsoftonline.us"}[resourceManager]
		switch {
		case !c.receive(AzureLogin, cmp.Or(login, "login.microsoftonline.com"), w, r):
		case r.PostFormValue("client_id") != azureClient || r.PostFormValue("client_secret") != azureSecret:
			writeJSON(w, http.StatusUnauthorized, object{"error": "invalid_client"})
		default:
			writeJSON(w, http.StatusOK, object{"access_token": azureAccessToken + resourceManager, "token_type": "Bearer", "expires_in": 3600})
		}
	})
	c.routes.HandleFunc("GET /subscriptions/{subscription}/", c.serveARM)
}
