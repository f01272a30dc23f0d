package attest

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
)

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
	vm            func(context.Context, azurePlace) (azureVM, error)
	nic           func(context.Context, azurePlace, *arm.ResourceID) (armnetwork.Interface, error)
	disk          func(context.Context, *arm.ResourceID) (armcompute.Disk, error)
	publicAddress func(context.Context, azurePlace, *arm.ResourceID) (armnetwork.PublicIPAddress, error)
	// list returns a function that gives a page of the subscription's VMs, and whether there are more.
	list func() func(context.Context) ([]*armcompute.VirtualMachine, bool, error)
}

func azureStatus(err error) int {
	if reply, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return reply.StatusCode
	}
	return 0
}

func transientAzure(err error) bool { return transientStatus(azureStatus(err)) }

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
	// The other clouds have lagged behind the versions that the SDK asks for.
	version := func(old string) *arm.ClientOptions {
		pinned := *options
		if subscription.Cloud.sovereign() {
			pinned.APIVersion = old
		}
		return &pinned
	}
	compute, storage, network := version("2022-03-01"), version("2022-03-02"), version("2022-07-01")
	vms, vmsErr := armcompute.NewVirtualMachinesClient(subscription.ID, credential, compute)
	members, membersErr := armcompute.NewVirtualMachineScaleSetVMsClient(subscription.ID, credential, compute)
	disks, disksErr := armcompute.NewDisksClient(subscription.ID, credential, storage)
	nics, nicsErr := armnetwork.NewInterfacesClient(subscription.ID, credential, network)
	addresses, addressesErr := armnetwork.NewPublicIPAddressesClient(subscription.ID, credential, network)
	// A member's network has a version of its own, which the SDK knows.
	memberNICs, memberNICsErr := armnetwork.NewInterfacesClient(subscription.ID, credential, options)
	memberAddresses, memberAddressesErr := armnetwork.NewPublicIPAddressesClient(subscription.ID, credential, options)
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
				reply, err := memberNICs.GetVirtualMachineScaleSetNetworkInterface(ctx, at.group, at.scaleSet, at.name, id.Name, nil)
				return reply.Interface, err
			}
			reply, err := nics.Get(ctx, id.ResourceGroupName, id.Name, nil)
			return reply.Interface, err
		},
		disk: func(ctx context.Context, id *arm.ResourceID) (armcompute.Disk, error) {
			reply, err := disks.Get(ctx, id.ResourceGroupName, id.Name, nil)
			return reply.Disk, err
		},
		publicAddress: func(ctx context.Context, at azurePlace, id *arm.ResourceID) (armnetwork.PublicIPAddress, error) {
			if strings.EqualFold(id.ResourceType.Namespace, "Microsoft.Compute") {
				configuration := orZero(id.Parent)
				reply, err := memberAddresses.GetVirtualMachineScaleSetPublicIPAddress(ctx, at.group,
					at.scaleSet, at.name, orZero(configuration.Parent).Name, configuration.Name, id.Name, nil)
				return reply.PublicIPAddress, err
			}
			reply, err := addresses.Get(ctx, id.ResourceGroupName, id.Name, nil)
			return reply.PublicIPAddress, err
		},
		list: func() func(context.Context) ([]*armcompute.VirtualMachine, bool, error) {
			pager := vms.NewListAllPager(nil)
			return func(ctx context.Context) ([]*armcompute.VirtualMachine, bool, error) {
				page, err := pager.NextPage(ctx)
				return page.Value, pager.More(), err
			}
		},
	}, cmp.Or(vmsErr, membersErr, disksErr, nicsErr, addressesErr, memberNICsErr, memberAddressesErr)
}
