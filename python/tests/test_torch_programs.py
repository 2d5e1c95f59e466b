"""Libraries on top of PyTorch, which lean on its allocator's interface."""

import copy

import gpuctx
import pytest
from torch_support import on_pool


@pytest.mark.gpu("torch", "transformers", "accelerate")
def test_from_pretrained_and_generate_with_a_static_cache(tmp_path):
    with on_pool() as torch:
        from torch._inductor.cudagraph_trees import get_manager
        from transformers import LlamaConfig, LlamaForCausalLM

        torch.manual_seed(0)
        shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=256, num_hidden_layers=1, eos_token_id=None, **shape)
        LlamaForCausalLM(config).save_pretrained(tmp_path)
        model = LlamaForCausalLM.from_pretrained(tmp_path, device_map="cuda")
        assert gpuctx.stats().live_bytes >= model.get_memory_footprint()
        prompt = torch.arange(8, device="cuda")[None]
        plain, static = (
            model.generate(prompt, max_new_tokens=12, do_sample=False, cache_implementation=cache)
            for cache in ("dynamic", "static")
        )
        assert plain.shape == (1, 20) and static.tolist() == plain.tolist()
        assert get_manager(0).new_graph_id().id > 0


@pytest.mark.gpu("torch", "lightning")
def test_lightning_logs_the_device_statistics(tmp_path):
    with on_pool() as torch:
        import lightning
        from lightning.pytorch.callbacks import DeviceStatsMonitor
        from lightning.pytorch.demos.boring_classes import BoringModel
        from lightning.pytorch.loggers import CSVLogger
        from lightning.pytorch.plugins.environments import LightningEnvironment

        logger = CSVLogger(tmp_path)
        rows = []
        logger.log_metrics = lambda metrics, step=None: rows.append(metrics)
        lightning.Trainer(
            accelerator="cuda",
            devices=1,
            max_steps=4,
            log_every_n_steps=1,
            logger=logger,
            callbacks=[DeviceStatsMonitor()],
            plugins=[LightningEnvironment()],
            enable_checkpointing=False,
        ).fit(BoringModel())
        peaks = [row[name] for row in rows for name in row if "allocated_bytes.all.peak" in name]
        assert len(peaks) >= 4 and 0 < peaks[-1] == torch.cuda.max_memory_allocated()


@pytest.mark.gpu("torch")
def test_distributed_data_parallel_gives_the_same_gradients(tmp_path):
    with on_pool() as torch:
        store = f"file://{tmp_path}/store"
        torch.distributed.init_process_group("nccl", init_method=store, rank=0, world_size=1)
        alone = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(8))).cuda()
        parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=4)
        for _ in range(4):  # the second step rebuilds the buckets
            x = torch.randn(64, 1024, device="cuda")
            for model in (alone, parallel):
                model.zero_grad()
                model(x).square().sum().backward()
            for one, other in zip(alone.parameters(), parallel.parameters(), strict=True):
                assert torch.equal(one.grad, other.grad)
        torch.distributed.destroy_process_group()
