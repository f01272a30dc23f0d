package attest

import (
	"context"
	"regexp"

	"mesh.internal/onboarding/api/callerid"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

var (
	ecsTaskPattern    = regexp.MustCompile(`^([0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)
	ecsClusterPattern = regexp.MustCompile(`^[\w-]{1,255}$`)
	// STS gives the partition, the account, the role without its path, and the session.
	assumedRolePattern = regexp.MustCompile(`^arn:([a-z-]+):sts::([0-9]{12}):assumed-role/([\w+=,.@-]{1,64})/([\w+=,.@-]+)$`)
)

// ecsAttestor trusts the accounts that are trusted for EC2, and reaches them in the same way.
type ecsAttestor struct {
	aws *awsAttestor
	api *quotas
	// roles holds the role that each revision of a task definition names, which never changes.
	roles *memo[ecsDefinitionKey, string]
}

func newECS(aws *awsAttestor) *ecsAttestor {
	// Two fifths of the smaller of its two quotas, which is 20 a second and 50 at once.
	return &ecsAttestor{aws: aws, api: &quotas{api: "the ECS API", rate: 8, burst: 20, transient: transientAWS},
		roles: newMemo[ecsDefinitionKey, string](roleLifetime)}
}

func (*ecsAttestor) kind() kind.Kind { return kind.ECS{} }

func (*ecsAttestor) takes(evidence *onboardingv1.Evidence) bool { return evidence.GetEcs() != nil }

func (e *ecsAttestor) trusts(id registration.Identity) bool { return e.aws.trusts(id) }

func (e *ecsAttestor) setup() kind.Setup { return e.aws.setup() }

// renew has nothing to copy, since all that a proof says is in the instance key.
func (*ecsAttestor) renew(stored, _ Attested) Attested { return stored }

// verify shows that the host holds a role, in a session that is named for the task. The rest is a claim until lookUp has confirmed it.
func (e *ecsAttestor) verify(ctx context.Context, p proof) (Attested, error) {
	claim := p.evidence.GetEcs()
	region, err := callerid.ParseRegion(claim.GetRegion())
	if err != nil || !awsAccountPattern.MatchString(claim.GetAccount()) ||
		!ecsClusterPattern.MatchString(claim.GetCluster()) || !ecsTaskPattern.MatchString(claim.GetTaskId()) {
		return Attested{}, malformed("the proof does not name the region, account, cluster and id of an ECS task")
	}
	task := &registration.ECSTask{TaskID: claim.GetTaskId(), Cluster: claim.GetCluster()}
	id := registration.Identity{AWS: &registration.AWSIdentity{Partition: region.Partition, Account: claim.GetAccount(), Region: region.Name, ECS: task}}
	if !e.trusts(id) {
		return Attested{}, untrusted("the plane does not trust AWS account %s in partition %s", claim.GetAccount(), region.Partition)
	}
	if !e.setup().LooksUp {
		return Attested{}, onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNTRUSTED_SOURCE, "remove aws.lookUp from the plane's identity configuration",
			"only the ECS API can confirm a task, and the plane is set not to ask it")
	}
	// The region is left out of the scope, since nothing vouches for it yet. Anyone can make a claim, so running tasks have a queue of their own.
	scope := "ecs/new/" + claim.GetAccount()
	if p.enrolled {
		scope = "ecs/enrolled/" + claim.GetAccount()
	}
	caller, err := e.aws.identifyCaller(ctx, e.aws.sts.of(scope), region, p.digest, claim.GetCaller(), p.now)
	if err != nil {
		return Attested{}, orUnavailable(err, "give the plane a route to STS in "+region.Name, "cannot have STS confirm the proof")
	}
	signer := assumedRolePattern.FindStringSubmatch(caller.ARN[0])
	if signer == nil || signer[1] != region.Partition || signer[2] != claim.GetAccount() ||
		caller.Account[0] != claim.GetAccount() || signer[4] != task.TaskID {
		return Attested{}, notTheTask("STS says that the proof was not signed by task %s of account %s", task.TaskID, claim.GetAccount())
	}
	task.IAMRole = &registration.IAMRole{Name: signer[3]}
	return Attested{Identity: id, Cloud: &onboarding.CloudFacts{}}, nil
}

func notTheTask(format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_FORGED,
		"if the task is genuine, leave AWS_CONTAINER_CREDENTIALS_RELATIVE_URI and ECS_CONTAINER_METADATA_URI_V4 as ECS sets them", format, args...)
}
