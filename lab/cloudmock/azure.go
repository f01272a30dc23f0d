package cloudmock

import (
	"cmp"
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
	case r.Header.Get("Metadata") != "true" || len(query["api-version"]) != 1 || r.Method != http.MethodGet:
		writeJSON(w, http.StatusBadRequest, object{"error": "Bad request."})
	case !i.withinAzureRate():
		writeJSON(w, http.StatusTooManyRequests, object{"error": "Too many requests."})
	case path == "instance":
		// A Standard-SKU public address is not listed here.
		address := object{"privateIpAddress": vm.PrivateIP, "publicIpAddress": ""}
		writeJSON(w, http.StatusOK, object{
			"compute": object{"vmId": vm.ID, "name": vm.AzureName(), "resourceId": vm.ResourceID(), "location": vm.Region, "zone": vm.Zone},
			"network": object{"interface": []object{{"ipv4": object{"ipAddress": []object{address}}, "ipv6": object{"ipAddress": []object{}}}}},
		})
	case path == "loadbalancer" && vm.PublicIP != "":
		writeJSON(w, http.StatusOK, object{"loadbalancer": object{"publicIpAddresses": []object{{"frontendIpAddress": vm.PublicIP, "privateIpAddress": vm.PrivateIP}}}})
	case path == "attested/document" && noncePattern.MatchString(query.Get("nonce")):
		signer, _ := azureHosts(vm.Account)
		writeJSON(w, http.StatusOK, object{"encoding": "pkcs7", "signature": i.clouds.pki.azure[signer].Sign(vm.AzureDocument(query.Get("nonce")))})
	case path == "scheduledevents":
		events := []object{}
		for _, event := range vm.Events {
			status, start := "Started", ""
			if !event.NotBefore.IsZero() {
				status, start = "Scheduled", event.NotBefore.UTC().Format(http.TimeFormat)
			}
			events = append(events, object{"EventType": event.Type, "Resources": event.Resources, "EventStatus": status, "NotBefore": start})
		}
		writeJSON(w, http.StatusOK, object{"DocumentIncarnation": len(events), "Events": events})
	default:
		writeJSON(w, http.StatusNotFound, object{"error": "Not found."})
	}
}

func (c *Clouds) routeAzure() {
	c.routes.HandleFunc("GET /pkiops/certs/", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !c.receive(Certificates, "www.microsoft.com", w, r):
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

func (c *Clouds) serveARM(w http.ResponseWriter, r *http.Request) {
	subscription := r.PathValue("subscription")
	_, host := azureHosts(subscription)
	if !c.receive(ARM, host, w, r) {
		return
	}
	path := strings.ToLower(r.URL.Path)
	var resource object
	vm, found := c.find(Azure, func(vm VM) bool {
		if !strings.Contains(path, strings.ToLower(vm.Name)) {
			return false
		}
		resource = vm.armResources()[path]
		return resource != nil
	})
	refuse := func(status int, code string) {
		writeJSON(w, status, object{"error": object{"code": code, "message": "refused by the mock"}})
	}
	switch {
	case r.Header.Get("Authorization") != "Bearer "+azureAccessToken+host:
		refuse(http.StatusUnauthorized, "InvalidAuthenticationToken")
	case !c.withinQuota(ARM, subscription, 25, 250), found && strings.EqualFold(path, vm.ResourceID()) && !c.withinQuota(ARM, path, 0.2, 36):
		refuse(http.StatusTooManyRequests, "TooManyRequests")
	case !found:
		refuse(http.StatusNotFound, "ResourceNotFound")
	default:
		writeJSON(w, http.StatusOK, resource)
	}
}

// armResources maps the lower-case ids of a VM and its parts to their bodies.
// Its first network interface is not the primary one and has no security group,
// and ids change case, as they do in Azure.
func (vm VM) armResources() map[string]object {
	resources := map[string]object{}
	var nics []object
	for n, group := range slices.Concat([]string{""}, vm.SecurityGroups, []string{""})[:max(2, 1+len(vm.SecurityGroups))] {
		id := vm.armID(strings.ToUpper(vm.ResourceGroup), fmt.Sprintf("Microsoft.Network/networkInterfaces/%s-nic%d", vm.Name, n))
		if vm.ScaleSet != "" {
			id = fmt.Sprintf("%s/networkInterfaces/nic%d", vm.ResourceID(), n)
		}
		ip := object{"primary": true, "subnet": object{"id": vm.armID(NetworkGroup, "Microsoft.Network/virtualNetworks/"+VirtualNetwork+"/subnets/"+Subnet)}}
		properties := object{"primary": n == 1, "ipConfigurations": []object{{"properties": ip}}}
		if n == 1 {
			ip["privateIPAddress"] = vm.PrivateIP
		}
		if group != "" {
			properties["networkSecurityGroup"] = object{"id": vm.armID(vm.ResourceGroup, "Microsoft.Network/networkSecurityGroups/"+group)}
		}
		resources[strings.ToLower(id)], nics = object{"id": id, "properties": properties}, append(nics, object{"id": id})
	}
	disk := vm.armID(vm.ResourceGroup, "Microsoft.Compute/disks/"+vm.AzureName()+"-os")
	if vm.ScaleSet == "" {
		resources[strings.ToLower(disk)] = object{"id": disk, "properties": object{"uniqueId": vm.Disk}}
	}
	resources[strings.ToLower(vm.ResourceID())] = object{
		"id": vm.ResourceID(), "name": vm.AzureName(), "location": vm.Region, "zones": []string{vm.Zone},
		"properties": object{
			"vmId": strings.ToUpper(vm.ID), "networkProfile": object{"networkInterfaces": nics},
			"storageProfile": object{"osDisk": object{"managedDisk": object{"id": disk}}},
		},
	}
	return resources
}
