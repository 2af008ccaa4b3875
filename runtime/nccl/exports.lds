{
global:
    nccl[A-Z]*;
    pnccl[A-Z]*;
local:
    *;
};
