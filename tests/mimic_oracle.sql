-- The time rules for MIMIC-IV's chest X-rays, from its own tables and without the example's queries.
with exam as (
    select orderid, subject_id, starttime as taken, a.admittime, a.edregtime, a.dischtime, a.discharge_location,
        date_trunc('hour', greatest(starttime, storetime) + interval '59 min 59.999999 s') as hour
    from mimiciv_icu.procedureevents join mimiciv_hosp.admissions a using (subject_id, hadm_id)
    where itemid = 225459
), event as (
    select subject_id, starttime as at, greatest(starttime, storetime) as known
    from mimiciv_icu.procedureevents where itemid in (224385, 225792)
    union all
    select subject_id, deathtime, deathtime from mimiciv_hosp.admissions where deathtime is not null
), decided as (
    select *, case
        when taken not between least(admittime, edregtime) and dischtime then 'no_encounter'
        when exists (select from event e where e.subject_id = x.subject_id and known <= hour
            and at between least(admittime, edregtime) and taken) then 'after_adverse_event'
        when exists (select from event e where e.subject_id = x.subject_id and known <= hour and at > taken)
            then 'event_before_score'
    end as reason
    from exam x
), vital as (
    select orderid, itemid, charttime, valuenum
    from decided join mimiciv_icu.chartevents using (subject_id)
    where reason is null and charttime between taken - interval '24 h' and taken
        and itemid in (220045, 220210, 223761, 223762, 220179, 220180, 220277) and valuenum > 0
), eligible as (
    select *, coalesce((select max(charttime) from vital v where v.orderid = d.orderid), taken) as labs_end
    from decided d where reason is null
), label as (
    select orderid, horizon, case
        when exists (select from event e where e.subject_id = x.subject_id
            and at between least(admittime, edregtime) and hour) or taken + horizon <= hour then 'void'
        when exists (select from event e where e.subject_id = x.subject_id and at > hour and at <= taken + horizon)
            then 'positive'
        when discharge_location in ('HOSPICE', 'ACUTE HOSPITAL', 'DIED') and dischtime <= taken + horizon then 'censored'
        else 'negative'
    end as label
    from eligible x, unnest(array[interval '24 h', interval '96 h']) as horizon
)
select orderid::text, 'excluded', reason, null::float8, null::float8, null::float8, null, null
from decided where reason is not null
union all
select orderid::text, 'eligible', null,
    (select valuenum from vital v where v.orderid = x.orderid and itemid = 220045 order by charttime desc limit 1),
    low, high,
    (select label from label l where l.orderid = x.orderid and horizon = '24 h'),
    (select label from label l where l.orderid = x.orderid and horizon = '96 h')
from eligible x, lateral (
    select min(valuenum) as low, max(valuenum) as high from mimiciv_hosp.labevents l
    where l.subject_id = x.subject_id and itemid = 50912 and storetime <= hour
        and charttime between labs_end - interval '12 h' and labs_end
) as creatinine
