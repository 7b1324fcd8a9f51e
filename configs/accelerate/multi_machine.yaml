# Two machines with four GPUs each, and output_dir on a disk that they share. Launch on each with
#   --machine_rank 0|1 --main_process_ip ADDRESS_OF_MACHINE_0
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
# Over all machines.
num_processes: 8
gpu_ids: all
main_process_port: 29500
rdzv_backend: static
same_network: true
