package boot

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	maxUnavailableAnnotation = "onboarding.mesh.internal/max-unavailable"
	maxSilenceAnnotation     = "onboarding.mesh.internal/max-silence"
	drainLimitAnnotation     = "onboarding.mesh.internal/drain-limit"

	maxBudget                         = 100000
	defaultMaxSilence, longestSilence = time.Hour, 7 * 24 * time.Hour
	longestDrain                      = 24 * time.Hour
)

// MaxUnavailable returns the disruption budget that a group asks for, or 1.
func MaxUnavailable(group *networkingv1.WorkloadGroup) intstr.IntOrString {
	budget, _ := maxUnavailable(annotation(group, maxUnavailableAnnotation))
	return budget
}

func maxUnavailable(text string) (budget intstr.IntOrString, warning string) {
	digits, share := strings.CutSuffix(strings.TrimSpace(text), "%")
	switch number, err := strconv.ParseInt(digits, 10, 32); {
	case text == "":
	case err != nil || number < 1 || number > maxBudget || share && number > 100:
		warning = fmt.Sprintf(`annotation %s is %.40q, so the budget is 1; write a number from "1" to "%d", or a share from "1%%" to "100%%"`,
			maxUnavailableAnnotation, text, maxBudget)
	case share:
		return intstr.FromString(fmt.Sprint(number, "%")), ""
	default:
		return intstr.FromInt32(int32(number)), ""
	}
	return intstr.FromInt32(1), warning
}

// MaxSilence returns how long a silent host of a group keeps its traffic while its sidecar answers.
func MaxSilence(group *networkingv1.WorkloadGroup) time.Duration {
	limit, _ := maxSilence(annotation(group, maxSilenceAnnotation))
	return limit
}

func maxSilence(text string) (limit time.Duration, warning string) {
	if text == "" {
		return defaultMaxSilence, ""
	}
	limit, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || limit < 0 || limit > longestSilence {
		return defaultMaxSilence, fmt.Sprintf(`annotation %s is %.40q, so the limit is 1h; write a time in seconds, minutes or hours, from "0s" to "168h"`,
			maxSilenceAnnotation, text)
	}
	return limit, ""
}

// drainLimit is nil for the default, which the agent knows.
func drainLimit(text string) (limit *durationpb.Duration, warning string) {
	if text == "" {
		return nil, ""
	}
	parsed, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || parsed < 0 || parsed > longestDrain {
		return nil, fmt.Sprintf(`annotation %s is %.40q, which is not valid, so the default of 15m applies; write a time with its unit, from "0s" to "24h"`,
			drainLimitAnnotation, text)
	}
	return durationpb.New(parsed), ""
}

// annotation returns one of those that annotations does.
func annotation(group *networkingv1.WorkloadGroup, name string) string {
	if value, set := group.Spec.GetMetadata().GetAnnotations()[name]; set {
		return value
	}
	return group.Annotations[name]
}
