"""The keys of a TorchSONN configuration that sonn-tune does not support."""

_MODEL_KEYS = """soft_binner soft_binner_scale squash_method squash_n_sigma squash_core_range
num_out_neurons use_neuron_proj use_layer_norm"""
_TRAIN_KEYS = """use_deterministic_algorithms bias_ce_type layer_err_source eval_display_interval
save_interval save_last_layer keep_last_n skip_saving_at_epoch_end checkpoint_dir
shared_proj_lr_multiplier precompute_features log_layer_diagnostics censor_target_at
input_sample_rows rbf_kmeans_mode rbf_kmeans_iters rbf_kmeans_passes optimizer.verbose
optimizer.optimizer_params.clip_value optimizer.optimizer_params.clip_norm out_proj_train
finetune_train layer_finetune batch_size shuffle verbose"""
_TOP_LEVEL_KEYS = "resume finetune_end_to_end finetune_drop_head finetune_prune_first tutorial"

UNSUPPORTED_KEYS = frozenset(
    [f"model.{key}" for key in _MODEL_KEYS.split()]
    + [f"train.{key}" for key in _TRAIN_KEYS.split()]
    + _TOP_LEVEL_KEYS.split()
)
