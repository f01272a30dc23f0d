package cloudmock

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/time/rate"
)

// GrantAzure confines the plane to some of Resource Manager's actions.
func (c *Clouds) GrantAzure(actions ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.azureActions = actions
}

// mayRead derives the action as Azure does, from the provider and the types in a path.
func (c *Clouds) mayRead(path string) bool {
	_, resource, _ := strings.Cut(path, "/providers/")
	var action []string
	for n, segment := range strings.Split(resource, "/") {
		if n == 0 || n%2 == 1 {
			action = append(action, segment)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.azureActions == nil || slices.ContainsFunc(c.azureActions, func(granted string) bool { return strings.EqualFold(granted, strings.Join(action, "/")+"/read") })
}

// servesVersion has the other clouds lag years behind, which they are not known to do. A member's network has only an old version.
func servesVersion(public bool, path, version string) bool {
	if strings.Contains(path, "/virtualmachinescalesets/") && strings.Contains(path, "/networkinterfaces/") {
		return version == "2018-10-01"
	}
	return version != "" && (public || version < "2023")
}

// listVMs gives one VM on each page, newest first. It leaves out the members of Uniform scale sets, as Azure does.
func (c *Clouds) listVMs(r *http.Request) object {
	query := r.URL.Query()
	vm, found := c.find(Azure, func(vm VM) bool {
		return vm.Account == r.PathValue("subscription") && vm.ScaleSet == "" && (!query.Has("$skiptoken") || vm.ID < query.Get("$skiptoken"))
	})
	if !found {
		return object{"value": []object{}}
	}
	query.Set("$skiptoken", vm.ID)
	return object{"value": []object{vm.armResources()[strings.ToLower(vm.ResourceID())]}, "nextLink": "https://" + r.Host + r.URL.Path + "?" + query.Encode()}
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
	// The other clouds allow 12,000 reads an hour.
	public, perSecond := host == "management.azure.com", rate.Limit(12000.0/3600)
	if public {
		perSecond = 25
	}
	switch {
	case r.Header.Get("Authorization") != "Bearer "+azureAccessToken+host:
		refuse(http.StatusUnauthorized, "InvalidAuthenticationToken")
	case !c.mayRead(path):
		refuse(http.StatusForbidden, "AuthorizationFailed")
	case !servesVersion(public, path, r.URL.Query().Get("api-version")):
		refuse(http.StatusBadRequest, "InvalidApiVersionParameter")
	case !c.withinQuota(ARM, subscription, perSecond, 250), found && strings.EqualFold(path, vm.ResourceID()) && !c.withinQuota(ARM, path, 0.2, 36):
		w.Header().Set("Retry-After", "5")
		refuse(http.StatusTooManyRequests, "TooManyRequests")
	case path == "/subscriptions/"+subscription+"/providers/microsoft.compute/virtualmachines":
		writeJSON(w, http.StatusOK, c.listVMs(r))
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
		if n < 2 {
			ip["privateIPAddress"] = []string{vm.OtherIP, vm.PrivateIP}[n]
		}
		if public := map[int]string{0: vm.OtherPublicIP, 1: vm.PublicIP}[n]; public != "" {
			// An interface only refers to its public address.
			address := vm.armID(NetworkGroup, fmt.Sprintf("Microsoft.Network/publicIPAddresses/%s-ip%d", vm.Name, n))
			if vm.ScaleSet != "" {
				address = id + "/ipConfigurations/first/publicIPAddresses/own"
			}
			ip["publicIPAddress"], resources[strings.ToLower(address)] = object{"id": address}, object{"id": address, "properties": object{"ipAddress": public}}
		}
		if group != "" {
			properties["networkSecurityGroup"] = object{"id": vm.armID(vm.ResourceGroup, "Microsoft.Network/networkSecurityGroups/"+group)}
		}
		resources[strings.ToLower(id)], nics = object{"id": id, "properties": properties}, append(nics, object{"id": id})
	}
	disk := vm.armID(vm.ResourceGroup, "Microsoft.Compute/disks/"+vm.AzureName()+"-os")
	if vm.ScaleSet == "" {
		resources[strings.ToLower(disk)] = object{"id": disk, "properties": object{"uniqueId": vm.Disk}}
	} else {
		// A member's disk is no resource. It is assumed that a new one has a new name.
		disk += "_" + vm.Disk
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
