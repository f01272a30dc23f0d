package attest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

var gcpDiskPattern = regexp.MustCompile(`/projects/([^/]+)/(zones|regions)/([^/]+)/disks/([^/]+)$`)

// gcpAPI holds functions for the same reason as awsAPI.
type gcpAPI struct {
	instance func(ctx context.Context, project, zone, name string) (*compute.Instance, error)
	disk     func(ctx context.Context, project string, regional bool, place, name string) (*compute.Disk, error)
}

func passingGCP(err error) bool {
	reply, ok := errors.AsType[*googleapi.Error](err)
	return ok && (passingStatus(reply.Code) || slices.ContainsFunc(reply.Errors, func(item googleapi.ErrorItem) bool {
		return item.Reason == "rateLimitExceeded" || item.Reason == "userRateLimitExceeded"
	}))
}

func gcpCredentials(ctx context.Context, file string) (*google.Credentials, error) {
	if file == "" {
		return google.FindDefaultCredentials(ctx, compute.ComputeReadonlyScope)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return google.CredentialsFromJSON(ctx, text, compute.ComputeReadonlyScope) //nolint:staticcheck // The file is the operator's, and may be of any type.
}

func connectGCP(ctx context.Context, config GCPConfig, client *http.Client) (gcpAPI, error) {
	credentials, err := gcpCredentials(context.WithValue(ctx, oauth2.HTTPClient, client), config.CredentialsFile)
	if err != nil {
		return gcpAPI{}, err
	}
	authorized := *client
	authorized.Transport = &oauth2.Transport{Source: credentials.TokenSource, Base: client.Transport}
	base := strings.TrimSuffix(cmp.Or(config.Endpoints.Compute, "https://compute.googleapis.com"), "/")
	service, err := compute.NewService(ctx, option.WithHTTPClient(&authorized), option.WithEndpoint(base+"/compute/v1/"))
	if err != nil {
		return gcpAPI{}, err
	}
	return gcpAPI{
		instance: func(ctx context.Context, project, zone, name string) (*compute.Instance, error) {
			return service.Instances.Get(project, zone, name).Context(ctx).Do()
		},
		disk: func(ctx context.Context, project string, regional bool, place, name string) (*compute.Disk, error) {
			if regional {
				return service.RegionDisks.Get(project, place, name).Context(ctx).Do()
			}
			return service.Disks.Get(project, place, name).Context(ctx).Do()
		},
	}, nil
}

func (g *gcpAttestor) lookUp(ctx context.Context, host Attested) (_ Attested, err error) {
	id := host.Identity.GCP.DeepCopy()
	defer func() {
		if err != nil {
			err = orUnavailable(err, "check that the plane has compute.instances.get in project "+id.ProjectID, "cannot look up Compute Engine instance "+id.GCE.Name)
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
	instance, err := paced(ctx, q, func() (*compute.Instance, error) { return api.instance(ctx, id.ProjectID, id.Zone, id.GCE.Name) })
	switch {
	case err != nil:
		return Attested{}, err
	case instance.Id == 0 || instance.Status == "":
		return Attested{}, errors.New("the Compute API's reply is incomplete")
	case strconv.FormatUint(instance.Id, 10) != id.GCE.InstanceID:
		return Attested{}, forged("the instance that is now named %s is not the one that the proof names", id.GCE.Name)
	case instance.Status != "RUNNING" && instance.Status != "STAGING":
		return Attested{}, notRunning(id.GCE.Name, strings.ToLower(instance.Status))
	}
	facts := gcpFacts(instance)
	facts.Locality = id.Region + "/" + id.Zone
	if facts.BootDisk, err = gcpBootDisk(ctx, q, api, instance); err != nil {
		return Attested{}, err
	}
	return Attested{Identity: registration.Identity{GCP: id}, Cloud: facts}, nil
}

func gcpFacts(instance *compute.Instance) *onboarding.CloudFacts {
	facts := &onboarding.CloudFacts{LookedUp: true, GCP: &onboarding.GCPFacts{Labels: instance.Labels}}
	if instance.Tags != nil {
		facts.GCP.Tags = slices.Sorted(slices.Values(instance.Tags.Items))
	}
	var others []string
	for _, nic := range instance.NetworkInterfaces {
		if nic == nil {
			continue
		}
		others = append(others, nic.NetworkIP, nic.Ipv6Address)
		if nic.Name != "nic0" {
			continue
		}
		addAddress(facts, nic.NetworkIP, registration.ReachVPC)
		for _, access := range nic.AccessConfigs {
			addAddress(facts, orZero(access).NatIP, registration.ReachInternet)
		}
	}
	addOtherAddresses(facts, others)
	return facts
}

// gcpBootDisk returns the boot disk's id, or nothing if the plane may not read disks.
func gcpBootDisk(ctx context.Context, q *quota, api gcpAPI, instance *compute.Instance) (string, error) {
	for _, attached := range instance.Disks {
		source := gcpDiskPattern.FindStringSubmatch(orZero(attached).Source)
		if source == nil || !attached.Boot {
			continue
		}
		disk, err := paced(ctx, q, func() (*compute.Disk, error) {
			return api.disk(ctx, source[1], source[2] == "regions", source[3], source[4])
		})
		if reply, ok := errors.AsType[*googleapi.Error](err); ok && reply.Code == http.StatusForbidden && !passingGCP(err) {
			return "", nil
		}
		if err != nil || disk.Id == 0 {
			return "", err
		}
		return strconv.FormatUint(disk.Id, 10), nil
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
