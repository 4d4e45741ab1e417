"""What `CUSTOM_PIPELINE` names. diffusers copies this file elsewhere before it runs it, so the import is absolute."""

from diffusers_gridvid.pipelines.sd import GridText2VideoPipeline  # noqa: F401
