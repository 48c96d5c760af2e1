package podlogs

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
)

const key = "logs.json"

// Name is that of the ConfigMap that holds a run's logs. A ConfigMap suits them because the roles
// that Kubernetes ships let the same people read ConfigMaps and pod logs.
func Name(run metav1.Object) string {
	return fmt.Sprintf("%s-logs-%.8s", run.GetName(), run.GetUID())
}

// Keep stores the last log lines of the candidate's pods in a ConfigMap that the run owns. The first copy stays,
// so it is safe to repeat. It returns within a few seconds. A log that cannot be read is noted in the copy, and is no error.
func Keep(ctx context.Context, clientset kubernetes.Interface, run *config.RolloutRun, pods []corev1.Pod) error {
	if len(pods) == 0 || run.DeletionTimestamp != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	if _, found, err := Read(ctx, clientset, run); found || err != nil {
		return err
	}
	data, err := json.Marshal(Fetch(ctx, clientset, run.Namespace, pods))
	if err != nil {
		return err
	}
	_, err = clientset.CoreV1().ConfigMaps(run.Namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name:   Name(run),
			Labels: map[string]string{"app.kubernetes.io/managed-by": "perch", "app.kubernetes.io/component": "logs"},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: config.GroupVersion.String(), Kind: "RolloutRun", Name: run.Name, UID: run.UID},
			},
		},
		Immutable: ptr.To(true),
		Data:      map[string]string{key: string(data)},
	}, metav1.CreateOptions{FieldManager: stamp.FieldManager})
	if err == nil || apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return fmt.Errorf("keep the candidate's logs: %w", err)
}

// Read returns what Keep stored for a run, and whether it stored anything.
func Read(ctx context.Context, clientset kubernetes.Interface, run metav1.Object) ([]Excerpt, bool, error) {
	kept, err := clientset.CoreV1().ConfigMaps(run.GetNamespace()).Get(ctx, Name(run), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, fmt.Errorf("read the kept logs: %w", err)
	}
	var excerpts []Excerpt
	if err := json.Unmarshal([]byte(kept.Data[key]), &excerpts); err != nil {
		return nil, false, fmt.Errorf("read the kept logs in ConfigMap %s: %w", kept.Name, err)
	}
	return excerpts, true, nil
}
