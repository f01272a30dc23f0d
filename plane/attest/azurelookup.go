package attest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// armName matches no slash, query or dot segment.
const armName = `([\pL\pN_().-]{0,89}[\pL\pN_()-])`

var azureVMPattern = regexp.MustCompile(`^(?i)/subscriptions/([0-9a-f-]{36})/resourceGroups/` + armName +
	`/providers/Microsoft\.Compute(?:/virtualMachineScaleSets/` + armName + `)?/virtualMachines/` + armName + `$`)

// azureSearch is one look-up's view of a subscription.
type azureSearch struct {
	api                azureAPI
	quota              *quota
	subscription, vmID string
}

// errOtherVM says that a place holds a VM with another id.
var errOtherVM = errors.New("another VM is in its place")

func azurePlaceOf(resourceID, subscription string) (azurePlace, bool) {
	match := azureVMPattern.FindStringSubmatch(resourceID)
	if match == nil || !strings.EqualFold(match[1], subscription) {
		return azurePlace{}, false
	}
	return azurePlace{match[2], match[3], match[4]}, true
}

func (s azureSearch) at(ctx context.Context, place azurePlace) (azureVM, error) {
	vm, err := paced(ctx, s.quota, func() (azureVM, error) { return s.api.vm(ctx, place) })
	switch {
	case err != nil:
		return vm, err
	case vm.id == nil || vm.vmID == nil || vm.name == nil || len(orZero(vm.network).NetworkInterfaces) == 0:
		return vm, errors.New("the API's reply is incomplete")
	case !strings.EqualFold(*vm.vmID, s.vmID):
		return vm, errOtherVM
	}
	return vm, nil
}

// list maps the vmId of each VM in the subscription to its resource id.
func (s azureSearch) list(ctx context.Context) (map[string]string, error) {
	places, next := map[string]string{}, s.api.list()
	for more := true; more; {
		page, err := paced(ctx, s.quota, func() (page []*armcompute.VirtualMachine, err error) {
			page, more, err = next(ctx)
			return page, err
		})
		if err != nil {
			return nil, err
		}
		for _, vm := range page {
			places[strings.ToLower(orZero(orZero(orZero(vm).Properties).VMID))] = orZero(orZero(vm).ID)
		}
	}
	return places, nil
}

// find starts from where the VM was last seen, so that a host cannot freeze its facts with a false hint. One that
// has been moved to another resource group is looked for where it says, and then in the whole subscription.
func (a *azureAttestor) find(ctx context.Context, s azureSearch, seen, hint string) (azurePlace, azureVM, error) {
	place, _ := azurePlaceOf(cmp.Or(seen, hint), s.subscription)
	vm, err := s.at(ctx, place)
	if seen == "" && errors.Is(err, errOtherVM) {
		return place, vm, forged("the VM that the host names is not the one that signed the proof")
	}
	moved := func() bool { return seen != "" && (azureAbsent(err) || errors.Is(err, errOtherVM)) }
	if hinted, ok := azurePlaceOf(hint, s.subscription); ok && moved() && !strings.EqualFold(hint, seen) {
		place = hinted
		vm, err = s.at(ctx, place)
	}
	// The list has no members of Uniform scale sets.
	if !moved() || strings.Contains(strings.ToLower(seen), "/virtualmachinescalesets/") {
		return place, vm, err
	}
	places, listErr := a.places.get(ctx, s.subscription, s.list)
	if listed, ok := azurePlaceOf(places[s.vmID], s.subscription); ok {
		place = listed
		vm, err = s.at(ctx, place)
	}
	return place, vm, cmp.Or(listErr, err)
}

// azureAbsent reports whether a resource is not there, or is outside what the plane's role covers.
func azureAbsent(err error) bool {
	return azureStatus(err) == http.StatusNotFound || azureStatus(err) == http.StatusForbidden
}

func (a *azureAttestor) lookUp(ctx context.Context, host Attested) (_ Attested, err error) {
	id := host.Identity.Azure.DeepCopy()
	defer func() {
		if reply, ok := errors.AsType[*azcore.ResponseError](err); ok {
			err = fmt.Errorf("the API answered %d %s", reply.StatusCode, reply.ErrorCode)
		}
		if err != nil {
			err = orUnavailable(err, "check that the plane may read virtual machines and network interfaces in subscription "+id.Subscription,
				"cannot look up Azure VM "+id.Compute.InstanceID)
		}
	}()
	seen := orZero(orZero(host.Cloud).Azure).ResourceID
	if _, ok := azurePlaceOf(cmp.Or(seen, host.Hint), id.Subscription); !ok {
		return Attested{}, malformed("the host's resource id is not that of a VM in subscription %s", id.Subscription)
	}
	subscription, _ := a.subscription(id.Subscription)
	api, err := a.apis.get(ctx, subscription.ID, func(context.Context) (azureAPI, error) { return a.connect(subscription) })
	if err != nil {
		return Attested{}, err
	}
	q := a.arm.of(subscription.ID)
	if subscription.Cloud.sovereign() {
		q = a.sovereignARM.of(subscription.ID)
	}
	if err := q.enter(ctx); err != nil {
		return Attested{}, err
	}
	defer q.leave()
	search := azureSearch{api, q, id.Subscription, id.Compute.InstanceID}
	place, vm, err := a.find(ctx, search, seen, host.Hint)
	if err != nil {
		return Attested{}, err
	}

	// The case of a resource group's name varies from reply to reply.
	id.ResourceGroup, id.Region, id.Compute.Name = strings.ToLower(place.group), strings.ToLower(orZero(vm.location)), *vm.name
	facts := &onboarding.CloudFacts{LookedUp: true, Locality: id.Region, Azure: &onboarding.AzureFacts{ResourceID: *vm.id}}
	if len(vm.zones) > 0 {
		facts.Locality += "/" + id.Region + "-" + orZero(vm.zones[0])
	}
	var nics []armnetwork.InterfacePropertiesFormat
	for _, reference := range vm.network.NetworkInterfaces {
		nicID, err := arm.ParseResourceID(orZero(orZero(reference).ID))
		if err != nil {
			return Attested{}, err
		}
		nic, err := paced(ctx, q, func() (armnetwork.Interface, error) { return api.nic(ctx, place, nicID) })
		if err != nil {
			return Attested{}, err
		}
		if len(orZero(nic.Properties).IPConfigurations) == 0 {
			return Attested{}, errors.New("the API's reply about a network interface is incomplete")
		}
		nics = append(nics, *nic.Properties)
	}
	public, err := search.publicAddresses(ctx, place, nics)
	if err != nil {
		return Attested{}, err
	}
	addAzureNetwork(facts, nics, public)
	facts.BootDisk, err = search.bootDisk(ctx, place, vm)
	if err != nil {
		return Attested{}, err
	}
	return Attested{Identity: registration.Identity{Azure: id}, Cloud: facts}, nil
}

// publicAddresses maps resource ids to addresses. It leaves out those that the plane may not read.
func (s azureSearch) publicAddresses(ctx context.Context, place azurePlace, nics []armnetwork.InterfacePropertiesFormat) (map[string]string, error) {
	addresses := map[string]string{}
	for _, nic := range nics {
		for _, configuration := range nic.IPConfigurations {
			reference := orZero(orZero(orZero(orZero(configuration).Properties).PublicIPAddress).ID)
			id, err := arm.ParseResourceID(reference)
			if err != nil {
				continue
			}
			address, err := paced(ctx, s.quota, func() (armnetwork.PublicIPAddress, error) { return s.api.publicAddress(ctx, place, id) })
			if err != nil && !azureAbsent(err) {
				return nil, err
			}
			addresses[reference] = orZero(orZero(address.Properties).IPAddress)
		}
	}
	return addresses, nil
}

func addAzureNetwork(facts *onboarding.CloudFacts, nics []armnetwork.InterfacePropertiesFormat, public map[string]string) {
	resource := func(id *arm.ResourceID) onboarding.AzureResource {
		return onboarding.AzureResource{ResourceGroup: strings.ToLower(id.ResourceGroupName), Name: strings.ToLower(id.Name)}
	}
	var others []string
	for _, nic := range nics {
		if id, err := arm.ParseResourceID(orZero(orZero(nic.NetworkSecurityGroup).ID)); err == nil {
			facts.Azure.SecurityGroups = append(facts.Azure.SecurityGroups, resource(id))
		}
		for _, configuration := range nic.IPConfigurations {
			ip := orZero(orZero(configuration).Properties)
			if id, err := arm.ParseResourceID(orZero(orZero(ip.Subnet).ID)); err == nil {
				facts.Azure.Subnets = append(facts.Azure.Subnets, onboarding.AzureSubnet{VirtualNetwork: resource(id.Parent), Name: strings.ToLower(id.Name)})
			}
			if orZero(ip.Primary) && (orZero(nic.Primary) || len(nics) == 1) {
				addAddress(facts, orZero(ip.PrivateIPAddress), registration.ReachVPC)
				addAddress(facts, public[orZero(orZero(ip.PublicIPAddress).ID)], registration.ReachInternet)
			}
			others = append(others, orZero(ip.PrivateIPAddress))
		}
	}
	addOtherAddresses(facts, others)
	addPublicAddresses(facts, slices.Collect(maps.Values(public)))
	facts.Azure.SecurityGroups, facts.Azure.Subnets = distinct(facts.Azure.SecurityGroups), distinct(facts.Azure.Subnets)
}

// distinct drops repeats, and gives the rest an order that does not depend on the API's.
func distinct[T comparable](items []T) []T {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return slices.Compact(items)
}

// bootDisk returns the OS disk's id, or nothing if the plane may not read
// it or, as with ephemeral disks, it is no resource of its own.
func (s azureSearch) bootDisk(ctx context.Context, place azurePlace, vm azureVM) (string, error) {
	managed := orZero(orZero(vm.storage).OSDisk).ManagedDisk
	if managed == nil || managed.ID == nil {
		return "", nil
	}
	id, err := arm.ParseResourceID(*managed.ID)
	if err != nil {
		return "", err
	}
	disk, err := paced(ctx, s.quota, func() (armcompute.Disk, error) { return s.api.disk(ctx, id) })
	switch {
	case azureAbsent(err) && place.scaleSet != "":
		// A member's disk cannot be read, so its name stands for it. The whole id would also change with a move.
		return strings.ToLower(id.Name), nil
	case azureAbsent(err):
		return "", nil
	}
	return strings.ToLower(orZero(orZero(disk.Properties).UniqueID)), err
}
