package attest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// armName matches no slash, query or dot segment.
const armName = `([\pL\pN_().-]{0,89}[\pL\pN_()-])`

var azureVMPattern = regexp.MustCompile(`^(?i)/subscriptions/([0-9a-f-]{36})/resourceGroups/` + armName +
	`/providers/Microsoft\.Compute(?:/virtualMachineScaleSets/` + armName + `)?/virtualMachines/` + armName + `$`)

// azurePlace is where a VM is said to be. In a Uniform scale set, its name is its index.
type azurePlace struct{ group, scaleSet, name string }

// azureVM is what a VM and a scale set's VM have in common.
type azureVM struct {
	id, vmID, name, location *string
	zones                    []*string
	network                  *armcompute.NetworkProfile
	storage                  *armcompute.StorageProfile
}

// azureAPI holds functions for the same reason as awsAPI.
type azureAPI struct {
	vm   func(context.Context, azurePlace) (azureVM, error)
	nic  func(context.Context, azurePlace, *arm.ResourceID) (armnetwork.Interface, error)
	disk func(context.Context, *arm.ResourceID) (armcompute.Disk, error)
}

func azureStatus(err error) int {
	if reply, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return reply.StatusCode
	}
	return 0
}

func passingAzure(err error) bool { return passingStatus(azureStatus(err)) }

func (a *azureAttestor) credential(subscription AzureSubscription, options policy.ClientOptions) (azcore.TokenCredential, error) {
	// Discovery would ask the public cloud about a private login endpoint.
	private := a.config.Endpoints.Login != ""
	if subscription.ClientSecretFile == "" {
		// A managed identity is reached without the proxy and the roots of the shared client.
		return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions: policy.ClientOptions{Cloud: options.Cloud}, TenantID: subscription.TenantID, DisableInstanceDiscovery: private,
		})
	}
	secret, err := os.ReadFile(subscription.ClientSecretFile)
	if err != nil {
		return nil, err
	}
	return azidentity.NewClientSecretCredential(subscription.TenantID, subscription.ClientID, strings.TrimSpace(string(secret)),
		&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: private})
}

func (a *azureAttestor) connect(subscription AzureSubscription) (azureAPI, error) {
	names := subscription.Cloud.names()
	options := &arm.ClientOptions{DisableRPRegistration: true, ClientOptions: policy.ClientOptions{
		Transport: a.client,
		Retry:     policy.RetryOptions{MaxRetries: -1}, // Retries are the quota's business.
		Cloud: cloud.Configuration{
			ActiveDirectoryAuthorityHost: cmp.Or(a.config.Endpoints.Login, names.login),
			Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
				cloud.ResourceManager: {Audience: names.resourceManager, Endpoint: cmp.Or(a.config.Endpoints.ResourceManager, names.resourceManager)},
			},
		},
	}}
	credential, err := a.credential(subscription, options.ClientOptions)
	if err != nil {
		return azureAPI{}, err
	}
	vms, vmsErr := armcompute.NewVirtualMachinesClient(subscription.ID, credential, options)
	members, membersErr := armcompute.NewVirtualMachineScaleSetVMsClient(subscription.ID, credential, options)
	disks, disksErr := armcompute.NewDisksClient(subscription.ID, credential, options)
	nics, nicsErr := armnetwork.NewInterfacesClient(subscription.ID, credential, options)
	return azureAPI{
		vm: func(ctx context.Context, at azurePlace) (azureVM, error) {
			if at.scaleSet != "" {
				vm, err := members.Get(ctx, at.group, at.scaleSet, at.name, nil)
				details := orZero(vm.Properties)
				return azureVM{vm.ID, details.VMID, vm.Name, vm.Location, vm.Zones, details.NetworkProfile, details.StorageProfile}, err
			}
			vm, err := vms.Get(ctx, at.group, at.name, nil)
			details := orZero(vm.Properties)
			return azureVM{vm.ID, details.VMID, vm.Name, vm.Location, vm.Zones, details.NetworkProfile, details.StorageProfile}, err
		},
		nic: func(ctx context.Context, at azurePlace, id *arm.ResourceID) (armnetwork.Interface, error) {
			if strings.EqualFold(id.ResourceType.Namespace, "Microsoft.Compute") {
				reply, err := nics.GetVirtualMachineScaleSetNetworkInterface(ctx, at.group, at.scaleSet, at.name, id.Name, nil)
				return reply.Interface, err
			}
			reply, err := nics.Get(ctx, id.ResourceGroupName, id.Name, nil)
			return reply.Interface, err
		},
		disk: func(ctx context.Context, id *arm.ResourceID) (armcompute.Disk, error) {
			reply, err := disks.Get(ctx, id.ResourceGroupName, id.Name, nil)
			return reply.Disk, err
		},
	}, cmp.Or(vmsErr, membersErr, disksErr, nicsErr)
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
	hint := azureVMPattern.FindStringSubmatch(host.azureHint())
	if hint == nil || !strings.EqualFold(hint[1], id.Subscription) {
		return Attested{}, malformed("the host's resource id is not that of a VM in subscription %s", id.Subscription)
	}
	place := azurePlace{hint[2], hint[3], hint[4]}
	subscription, _ := a.subscription(id.Subscription)
	api, err := a.apis.get(ctx, subscription.ID, func(context.Context) (azureAPI, error) { return a.connect(subscription) })
	if err != nil {
		return Attested{}, err
	}
	q := a.arm.of(subscription.ID)
	if err := q.enter(ctx); err != nil {
		return Attested{}, err
	}
	defer q.leave()
	vm, err := paced(ctx, q, func() (azureVM, error) { return api.vm(ctx, place) })
	switch {
	case err != nil:
		return Attested{}, err
	case vm.id == nil || vm.vmID == nil || vm.name == nil || len(orZero(vm.network).NetworkInterfaces) == 0:
		return Attested{}, errors.New("the API's reply is incomplete")
	case !strings.EqualFold(*vm.vmID, id.Compute.InstanceID):
		return Attested{}, forged("the VM that the host names is not the one that signed the proof")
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
	addAzureNetwork(facts, nics)
	if facts.BootDisk, err = azureBootDisk(ctx, q, api, vm); err != nil {
		return Attested{}, err
	}
	return Attested{Identity: registration.Identity{Azure: id}, Cloud: facts}, nil
}

func addAzureNetwork(facts *onboarding.CloudFacts, nics []armnetwork.InterfacePropertiesFormat) {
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
			}
			others = append(others, orZero(ip.PrivateIPAddress))
		}
	}
	addOtherAddresses(facts, others)
	facts.Azure.SecurityGroups, facts.Azure.Subnets = distinct(facts.Azure.SecurityGroups), distinct(facts.Azure.Subnets)
}

// distinct drops repeats, and gives the rest an order that does not depend on the API's.
func distinct[T comparable](items []T) []T {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return slices.Compact(items)
}

// azureBootDisk returns the OS disk's id, or nothing if the plane may not read
// it or, as with ephemeral disks, it is no resource of its own.
func azureBootDisk(ctx context.Context, q *quota, api azureAPI, vm azureVM) (string, error) {
	managed := orZero(orZero(vm.storage).OSDisk).ManagedDisk
	if managed == nil || managed.ID == nil {
		return "", nil
	}
	id, err := arm.ParseResourceID(*managed.ID)
	if err != nil {
		return "", err
	}
	disk, err := paced(ctx, q, func() (armcompute.Disk, error) { return api.disk(ctx, id) })
	if status := azureStatus(err); status == http.StatusForbidden || status == http.StatusNotFound {
		return "", nil
	}
	return strings.ToLower(orZero(orZero(disk.Properties).UniqueID)), err
}
