package machine

import (
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

// Workload is the driver for one kind of workload. It knows nothing of steps, evidence or traffic.
type Workload interface {
	Observe() WorkloadFacts
	// Problem says why the workload cannot be released, or is nil. If the workload does not exist, there is always one.
	Problem() *Problem

	Guard
	Stable
	Candidate
	Promotion
}

// Guard keeps a workload from rolling out by itself.
type Guard interface {
	// Attach makes Perch's webhook see the workload's changes. It must restart nothing.
	Attach() change.Set
	// Detach gives the workload back to its user. A template that was never accepted must not roll out.
	Detach() change.Set
	// Hold pauses the workload, and is pending until the pause is in force.
	Hold() change.Set
	// Resume lifts Perch's hold, and leaves a user's own pause. Call it only when the template is accepted.
	Resume() change.Set
	// ShowFailure makes the usual tools fail on a held workload, with the message. An empty message ends that.
	ShowFailure(message string) change.Set
	// CleanUp removes the marks that a promotion or an earlier attachment has left.
	CleanUp() change.Set
}

// Stable looks after the accepted version and its configuration.
type Stable interface {
	// KeepStable makes a paused workload run the accepted version, and no other.
	KeepStable() change.Set
	// TrackConfig copies the tracked configuration, and turns a change of it into a change of template.
	// applied says that the rest of the user's apply has had time to arrive.
	TrackConfig(applied bool) TrackedConfig
	// Tidy brings the record of the accepted version up to date, and deletes the copies that neither it nor keep needs.
	Tidy(keep []config.ConfigCopy) change.Set
	// ReplaceTainted is pending while an instance of stable may have read rejected configuration. It replaces at most one.
	ReplaceTainted(rejected config.Revision) change.Set
}

// Candidate runs the new version beside the workload.
type Candidate interface {
	// ScaleCandidate creates the candidate or resizes it.
	ScaleCandidate(instances int32) change.Set
	// StopCandidate scales what is Leftover to zero.
	StopCandidate(keepLogs bool) change.Set
	// RemoveCandidate deletes what is Leftover.
	RemoveCandidate() change.Set
}

// Promotion moves the candidate's instances into the workload, and out again.
type Promotion interface {
	// HandOver gives the candidate to the workload. With atOnce, the candidate gets the workload's full size.
	HandOver(atOnce bool) change.Set
	// StopPrevious stops the versions other than the candidate, and is pending until their instances are gone.
	StopPrevious() change.Set
	// Reclaim undoes HandOver. The workload must be held.
	Reclaim() change.Set
	// Leave gives a reclaimed candidate back to the workload as it is, when stable cannot start either.
	Leave() change.Set
}

// WorkloadFacts is how a workload stands.
type WorkloadFacts struct {
	// Object is the workload, or nil if it does not exist. Kind and Name are set even then, if they are known.
	Object     change.Object
	Kind, Name string
	// Guarded means that the policy is attached to it.
	Guarded bool
	// Leaving means that the policy is being deleted, or now names another workload.
	Leaving bool
	// RecreatedWithRejected means that it was created again with the rejected template, and is not held.
	RecreatedWithRejected bool
	Paused, PausedByUser  bool
	// Complete means that its own latest rollout has finished.
	Complete bool
	// IncomingStored means that the change which the policy's status announces has arrived.
	IncomingStored bool

	// InPlace means that each instance of the candidate takes the place of one of stable's. The driver then
	// claims a place only when it may stop what runs there, and Candidate.Wanted counts the places that it has claimed.
	InPlace bool

	Replicas, MaxSurge, MaxUnavailable int32
	// ProgressDeadline is how long its user allows instances to become ready.
	ProgressDeadline time.Duration

	// Accepted means that its template is the accepted version's.
	Accepted bool
	// These compare its template with the run's two versions, and with the rejected one.
	LikeCandidate, LikePrevious, LikeRejected Likeness
	// Images are those of its template.
	Images []string
	// Wanted is the version that its template describes, and Origin the commit that brought it, if that is known.
	// They are set only while it is paused, and Wanted only between runs.
	Wanted *config.Revision
	Origin *config.Origin
	// Running is the one version that it has come to rest on. It is set only between runs, if Perch has yet to accept that version.
	Running *config.Revision
	// Twin is a copy of the accepted version that can run beside it. It is set only between runs, while a rehearsal is wanted.
	Twin *config.Revision
	// Refitted, if set, is the accepted version as it must be changed to run in a workload that was created again.
	Refitted *config.Revision

	// Stable is the accepted version. Previous is the one that was stable when the run began.
	Stable, Previous, Candidate Instances
	// Leftover is every candidate that the workload does not control: the run's, and those of runs that were cut short.
	Leftover Instances
	// HandedOver means that the workload controls the run's candidate.
	HandedOver bool
	// OthersActive means that a version other than the candidate has or wants instances.
	OthersActive bool
}

// Title names the workload in a message, as in "Deployment api".
func (f WorkloadFacts) Title() string { return f.Kind + " " + f.Name }

// Likeness is how close two templates are.
type Likeness int

const (
	// Different templates differ in what the user wrote.
	Different Likeness = iota
	// OtherConfig means the same template, with other contents in its ConfigMaps or Secrets.
	OtherConfig
	// Identical templates make the same version.
	Identical
)

// TrackedConfig is the answer of TrackConfig.
type TrackedConfig struct {
	change.Set
	// Copies are those of the template's configuration as it is now. They are complete once the set is not pending.
	Copies []config.ConfigCopy
	// Changed means that a change of configuration was found, so the rest of an apply may be on its way.
	Changed bool
	// Rejected, if set, replaces the policy's record of the rejected version.
	Rejected *config.Rejection
	// Lost names an object that the template needs and that is gone. A run could only fail.
	Lost string
}
