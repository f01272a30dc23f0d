package attest

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

var gcpDiskPattern = regexp.MustCompile(`/projects/[\w.:-]+/(?:zones|regions)/[\w-]+/disks/[\w-]+$`)

// gcpInstance and gcpDisk are the parts of the Compute API's resources that the plane reads.
type (
	gcpInstance struct {
		ID, Name, Status string
		Labels           map[string]string
		Tags             struct{ Items []string }
		ServiceAccounts  []struct{ Email string }
		Disks            []struct {
			Boot   bool
			Source string
		}
		NetworkInterfaces []struct {
			Name, NetworkIP, IPv6Address string
			AccessConfigs                []struct{ NatIP string }
			IPv6AccessConfigs            []struct{ ExternalIPv6 string }
		}
	}
	gcpDisk struct{ ID string }
)

func (g *gcpAttestor) lookUp(ctx context.Context, host Attested) (_ Attested, err error) {
	id := host.Identity.GCP.DeepCopy()
	defer func() {
		if err != nil {
			err = orUnavailable(err, "check that the plane has compute.instances.get in project "+id.ProjectID,
				"cannot look up Compute Engine instance "+id.GCE.Name)
		}
	}()
	api, err := g.apis.get(ctx, struct{}{}, g.connect)
	if err != nil {
		return Attested{}, err
	}
	q := g.compute.of(id.ProjectNumber)
	if err := q.enter(ctx); err != nil {
		return Attested{}, err
	}
	defer q.leave()
	// The id outlasts a change of name.
	instance, err := paced(ctx, q, func() (gcpInstance, error) {
		return gcpGet[gcpInstance](ctx, api, "/projects/"+id.ProjectID+"/zones/"+id.Zone+"/instances/"+id.GCE.InstanceID)
	})
	switch {
	case err != nil:
		return Attested{}, err
	case instance.ID != id.GCE.InstanceID || instance.Name == "" || instance.Status == "":
		return Attested{}, errors.New("the Compute API's reply does not describe it")
	case instance.Status != "RUNNING" && instance.Status != "STAGING":
		return Attested{}, notRunning(id.GCE.Name, strings.ToLower(instance.Status))
	}
	id.GCE.Name, id.GCE.ServiceAccount = instance.Name, ""
	if len(instance.ServiceAccounts) > 0 {
		id.GCE.ServiceAccount = instance.ServiceAccounts[0].Email
	}
	facts := gcpFacts(instance)
	facts.Locality = id.Region + "/" + id.Zone
	if facts.BootDisk, err = gcpBootDisk(ctx, q, api, instance); err != nil {
		return Attested{}, err
	}
	return Attested{Identity: registration.Identity{GCP: id}, Cloud: facts}, nil
}

func gcpFacts(instance gcpInstance) *onboarding.CloudFacts {
	facts := &onboarding.CloudFacts{LookedUp: true, GCP: &onboarding.GCPFacts{Labels: instance.Labels, Tags: slices.Sorted(slices.Values(instance.Tags.Items))}}
	var others, public []string
	for _, nic := range instance.NetworkInterfaces {
		others = append(others, nic.NetworkIP, nic.IPv6Address)
		// An external IPv6 address is on the interface itself, and the agent reports it as it does an internal one.
		for _, access := range nic.IPv6AccessConfigs {
			others = append(others, access.ExternalIPv6)
		}
		primary := nic.Name == "nic0"
		if primary {
			addAddress(facts, nic.NetworkIP, registration.ReachVPC)
		}
		for _, access := range nic.AccessConfigs {
			public = append(public, access.NatIP)
			if primary {
				addAddress(facts, access.NatIP, registration.ReachInternet)
			}
		}
	}
	addOtherAddresses(facts, others)
	addPublicAddresses(facts, public)
	return facts
}

// gcpBootDisk returns the boot disk's id, or nothing if the plane may not read disks.
func gcpBootDisk(ctx context.Context, q *quota, api gcpAPI, instance gcpInstance) (string, error) {
	for _, attached := range instance.Disks {
		path := gcpDiskPattern.FindString(attached.Source)
		if path == "" || !attached.Boot {
			continue
		}
		disk, err := paced(ctx, q, func() (gcpDisk, error) { return gcpGet[gcpDisk](ctx, api, path) })
		if reply, ok := errors.AsType[gcpError](err); ok && reply.status == http.StatusForbidden && !reply.throttled {
			return "", nil
		}
		return disk.ID, err
	}
	return "", nil
}

// orZero reads a field that an API may leave out.
func orZero[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}
