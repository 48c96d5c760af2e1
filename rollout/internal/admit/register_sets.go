package admit

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ac "k8s.io/client-go/applyconfigurations/admissionregistration/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/runtime/shard"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
)

const (
	placePath = "/place"
	sparePath = "/spare"
)

const (
	// A controller manager that is not set to use ServiceAccounts has one user for all its controllers. A deletion
	// with no name is of a whole collection, as when a namespace goes.
	bySetController = `request.userInfo.username in ['system:serviceaccount:kube-system:statefulset-controller',
'system:serviceaccount:kube-system:daemon-set-controller', 'system:kube-controller-manager'] &&
(request.operation == 'CREATE' || request.?name.orValue('') != '')`

	ofSet = `.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == 'apps/v1' && o.kind in ['StatefulSet', 'DaemonSet'])`

	ofHeldSet = `params.metadata.?annotations[?'` + keys.Held + `'].orValue('') != '' && !has(params.metadata.deletionTimestamp) &&
(request.operation == 'DELETE' ? oldObject : object).metadata.?ownerReferences.orValue([]).exists(o, o.uid == params.metadata.uid)`

	// These say in CEL what inplace.Spares and inplace.NeedsPlacing do.
	mayDelete = `request.operation != 'DELETE' || has(oldObject.metadata.deletionTimestamp) || oldObject.?status.?phase.orValue('') in ['Failed', 'Succeeded'] ||
oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'DisruptionTarget' && c.status == 'True')`

	scaledAway = ` || [int(oldObject.metadata.name.substring(size(params.metadata.name) + 1)) - params.spec.?ordinals.?start.orValue(0)].
exists(i, i < 0 || i >= params.spec.replicas)`

	placed = `object.metadata.?annotations[?'` + keys.Placed + `'].hasValue()`

	// A pod from a StatefulSet's fallback has the annotation too.
	mayCreate = `request.operation != 'CREATE' || ` + placed + ` || params.metadata.annotations['` + keys.Held + `'] == '` + inplace.OpenHold + `'`

	neverSurges = ` || params.spec.updateStrategy.type != 'RollingUpdate' || string(params.spec.updateStrategy.?rollingUpdate.?maxSurge.orValue(0)) in ['0', '0%']`

	notAFallback = `!oldObject.metadata.name.matches('` + inplace.FallbackName + `')`

	// Without the hold, Kubernetes would replace a pod from the fallback for ever. Perch opens the hold before it lifts it.
	liftsHoldEarly = `oldObject.?status.?currentRevision.orValue('').matches('` + inplace.FallbackName + `') &&
oldObject.metadata.?annotations[?'` + keys.Held + `'].orValue('` + inplace.OpenHold + `') != '` + inplace.OpenHold + `' &&
!(object.metadata.?annotations[?'` + keys.Held + `'].hasValue() && object.metadata.?labels[?'` + keys.Policy + `'].hasValue())`

	// The parameter is a pod. A DaemonSet's controller names the node in the first term of the affinity.
	besideAnother = `!has(params.metadata.deletionTimestamp) && !(params.?status.?phase.orValue('') in ['Failed', 'Succeeded']) &&
params.metadata.?ownerReferences.orValue([]).exists(p, object.metadata.?ownerReferences.orValue([]).exists(o, o.uid == p.uid)) &&
(has(params.spec.nodeName) ? params.spec.nodeName : params.spec.affinity` + pinnedNode + `) == object.spec.affinity` + pinnedNode

	pinnedNode = `.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchFields[0].values[0]`
)

func sparedMessage(kind string) string {
	return "this is expected, and needs no action: Perch holds the template of this " + kind + " until it is promoted, and replaces the pods itself. See: perch status"
}

// setPolicies hold StatefulSets and DaemonSets, even while Perch is down.
func setPolicies(s shard.Shard) []runtime.ApplyConfiguration {
	pods := resource("", "pods", v1.Create, v1.Delete)
	stateful := holdPolicy(config.KindStatefulSet, "request.resource.resource == 'pods' ? ("+mayDelete+scaledAway+") : "+notAFallback, mayCreate).
		WithMatchConditions(relevant("request.resource.resource == 'statefulsets' ? (" + liftsHoldEarly + ") : (" + bySetController + ")")).
		WithValidations(refuse("request.resource.resource != 'statefulsets'",
			"Perch holds this StatefulSet, which would restart a pod for ever without this label and annotation: delete its RolloutPolicy, or run: perch detach"))
	daemon := holdPolicy(config.KindDaemonSet, mayDelete, mayCreate+neverSurges).WithMatchConditions(relevant(bySetController))
	surge := ac.ValidatingAdmissionPolicySpec().WithParamKind(ac.ParamKind().WithAPIVersion("v1").WithKind("Pod")).
		WithMatchConditions(relevant(bySetController + " && !" + placed)).
		WithValidations(refuse("!("+besideAnother+")", "Perch holds the template of this DaemonSet, so no pod starts beside one that has the label "+keys.Occupies))
	return slices.Concat(
		bind(s, config.KindStatefulSet, stateful, keys.Policy,
			ac.MatchResources().WithResourceRules(pods, resource("apps", "controllerrevisions", v1.Delete), resource("apps", "statefulsets", v1.Update))),
		bind(s, config.KindDaemonSet, daemon, keys.Policy, ac.MatchResources().WithResourceRules(pods)),
		// It is evaluated once for each pod with the label, so the selector leaves out all that the webhook has placed.
		bind(s, "Pod", surge, keys.Occupies, ac.MatchResources().WithResourceRules(resource("", "pods", v1.Create)).WithObjectSelector(labelled(inplace.GenerationLabel))),
	)
}

// holdPolicy has the guarded sets of a pod's namespace as its parameters.
func holdPolicy(kind, deletion, creation string) *ac.ValidatingAdmissionPolicySpecApplyConfiguration {
	return ac.ValidatingAdmissionPolicySpec().WithParamKind(ac.ParamKind().WithAPIVersion("apps/v1").WithKind(kind)).
		WithVariables(ac.Variable().WithName("held").WithExpression(ofHeldSet)).
		WithValidations(refuse("!variables.held || ("+deletion+")", sparedMessage(kind)), refuse("!variables.held || "+creation, fmt.Sprintf(
			"Perch holds the template of this %s, and must give this pod its version, but did not answer: start Perch's controller, or run: perch detach", kind)))
}

// bind returns a policy and its binding. Its parameters are the objects with a label.
func bind(s shard.Shard, kind string, spec *ac.ValidatingAdmissionPolicySpecApplyConfiguration, label string, match *ac.MatchResourcesApplyConfiguration) []runtime.ApplyConfiguration {
	if s.Selector != nil {
		match.WithNamespaceSelector(namespacesOf(s))
	}
	name := s.HoldOf(kind)
	return []runtime.ApplyConfiguration{
		ac.ValidatingAdmissionPolicy(name).WithSpec(spec.WithFailurePolicy(v1.Ignore).WithMatchConstraints(match)),
		ac.ValidatingAdmissionPolicyBinding(name).WithSpec(ac.ValidatingAdmissionPolicyBindingSpec().WithPolicyName(name).WithValidationActions(v1.Deny).
			WithParamRef(ac.ParamRef().WithSelector(labelled(label)).WithParameterNotFoundAction(v1.AllowAction))),
	}
}

func resource(group, name string, operations ...v1.OperationType) *ac.NamedRuleWithOperationsApplyConfiguration {
	return ac.NamedRuleWithOperations().WithAPIGroups(group).WithAPIVersions("v1").WithResources(name).WithOperations(operations...)
}

func refuse(unless, message string) *ac.ValidationApplyConfiguration {
	return ac.Validation().WithExpression(unless).WithReason(metav1.StatusReasonForbidden).WithMessage(message)
}
