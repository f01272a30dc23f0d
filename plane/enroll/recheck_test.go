package enroll

import (
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/metrics"
)

// enrolledTask is an ECS task and a plane that has enrolled it. The cloud answers in memory.
type enrolledTask struct {
	t      *testing.T
	clouds *cloudmock.Clouds
	task   *cloudmock.RunningTask
	plane  *Enroller
}

// planeWith returns a plane with one enrollment, which has not been looked up yet.
func planeWith(t *testing.T, clouds *cloudmock.Clouds, name string, identity *registration.AWSIdentity) *Enroller {
	t.Helper()
	config, err := attest.LoadConfig(clouds.ConfigFile())
	programs.Check(t, err)
	config.Transport, config.AWS.Endpoints = clouds, attest.AWSEndpoints{}
	attestor, err := attest.New(t.Context(), config)
	programs.Check(t, err)

	scheme := runtime.NewScheme()
	programs.Check(t, onboarding.AddToScheme(scheme))
	cluster := fake.NewClientBuilder().WithScheme(scheme).WithObjects(&onboarding.Enrollment{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "stored"},
		Spec:       onboarding.EnrollmentSpec{FollowsCloud: true, Identity: registration.Identity{AWS: identity}},
	}).Build()
	return &Enroller{Cluster: kube.Cluster{Client: cluster}, Attestor: attestor, Metrics: metrics.New(prometheus.NewRegistry()), Log: slog.New(slog.DiscardHandler)}
}

func withEnrolledTask(t *testing.T, test func(enrolledTask)) {
	clouds := cloudmock.ForTest(t)
	synctest.Test(t, func(t *testing.T) {
		running := clouds.RunTask(cloudmock.Task{})
		task := running.Task()
		e := enrolledTask{t, clouds, running, planeWith(t, clouds, "task", &registration.AWSIdentity{
			Partition: "aws", Account: task.Account, Region: task.Region,
			ECS: &registration.ECSTask{TaskID: task.ID, Cluster: task.Cluster, IAMRole: &registration.IAMRole{Name: task.Role}},
		})}
		e.expect("with new facts", soon, "none")
		test(e)
	})
}

// expect looks the task up once every cache has expired.
func (e enrolledTask) expect(when string, want nextLookUp, wantFailure string) {
	e.t.Helper()
	time.Sleep(2 * time.Hour)
	next, _ := e.plane.recheck(e.t.Context(), "task", "")
	var stored onboarding.Enrollment
	programs.Check(e.t, e.plane.Cluster.Get(e.t.Context(), client.ObjectKey{Name: "task"}, &stored))
	failure := "none"
	if stored.Spec.Ended() {
		failure = "ended"
	} else if stored.Spec.LookUpFailure != nil {
		failure = "failed"
	}
	if next != want || failure != wantFailure || stored.Spec.Cloud == nil || len(stored.Spec.Cloud.Addresses) == 0 {
		e.t.Errorf("%s: the next look-up is of kind %d, want %d; the failure is %s, want %s; the facts are %+v", when, next, want, failure, wantFailure, stored.Spec.Cloud)
	}
}

func TestFailedLookUpIsTriedAgainSoonAndChangesNoFacts(t *testing.T) {
	withEnrolledTask(t, func(e enrolledTask) {
		e.expect("with nothing new", atInterval, "none")
		e.clouds.Inject(cloudmock.ECS, cloudmock.ECSError("AccessDeniedException"))
		e.expect("at the first failure", soon, "failed")
		e.expect("at the second", atInterval, "failed")
		e.clouds.Inject(cloudmock.ECS, nil)
		e.expect("once ECS answers", soon, "none")
	})
}

func TestLookUpThatIsToldToWaitIsTriedAgainAndNotHeldAgainstTheHost(t *testing.T) {
	withEnrolledTask(t, func(e enrolledTask) {
		e.clouds.Inject(cloudmock.ECS, func(w http.ResponseWriter, r *http.Request) bool {
			w.Header().Set("Retry-After", "600")
			return cloudmock.ECSError("ThrottlingException")(w, r)
		})
		e.expect("while ECS throttles", withBackoff, "none")
	})
}

func TestOnlyAnAnswerFromECSEndsATaskOrBringsItBack(t *testing.T) {
	withEnrolledTask(t, func(e enrolledTask) {
		denied := cloudmock.ECSError("AccessDeniedException")
		e.clouds.Inject(cloudmock.ECS, denied)
		e.task.Update(func(task *cloudmock.Task) { task.Missing = true })
		e.expect("with no answer", soon, "failed")
		e.clouds.Inject(cloudmock.ECS, nil)
		e.expect("once it is missing", soon, "ended")
		e.clouds.Inject(cloudmock.ECS, denied)
		e.expect("with no answer again", atInterval, "ended")
		e.clouds.Inject(cloudmock.ECS, nil)
		e.task.Update(func(task *cloudmock.Task) { task.Missing = false })
		e.expect("if ECS only lagged", soon, "none")
	})
}

// The answer that puts a host out of policy may only lag.
func TestHostInItsGracePeriodIsLookedUpAgainSoon(t *testing.T) {
	withEnrolledTask(t, func(e enrolledTask) {
		var stored onboarding.Enrollment
		programs.Check(e.t, e.plane.Cluster.Get(e.t.Context(), client.ObjectKey{Name: "task"}, &stored))
		stored.Spec.UnadmittedSince = new(metav1.Now())
		programs.Check(e.t, e.plane.Cluster.Update(e.t.Context(), &stored))
		e.expect("with nothing new", soon, "none")
		e.clouds.Inject(cloudmock.ECS, cloudmock.ECSError("AccessDeniedException"))
		e.expect("at the first failure", soon, "failed")
		e.expect("at the second", soon, "failed")
	})
}
