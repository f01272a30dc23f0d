package terminal

import (
	"fmt"

	"mesh.internal/onboarding/api/diagnosis"
)

// Check prints the outcome of one of doctor's steps.
func (s Screen) Check(step diagnosis.Check) {
	marks := map[string]string{"ok": "ok", "waiting": "wait", "broken": "FAIL", "skipped": "-"}
	s.Line(fmt.Sprintf("%-5s%-16s", marks[step.State], step.Name), step.Message)
}

// Diagnosis prints doctor's report.
func (s Screen) Diagnosis(report diagnosis.Report) {
	for _, step := range report.Checks {
		s.Check(step)
	}
	if len(report.Paths)+len(report.Warnings) > 0 {
		s.Gap()
	}
	for _, path := range report.Paths {
		s.Field("Path", path)
	}
	for _, warning := range report.Warnings {
		s.Field("Warning", warning)
	}
	s.Gap()
	if report.Healthy {
		s.Line("The host is serving.", "")
		return
	}
	s.Field("Cause", report.Verdict)
	s.Field("Fix", report.Fix)
	s.Field("Docs", report.Docs)
}
